// One answer, with its evidence beside it.

import { lineChart } from "./charts.js";
import { conversation } from "./conversation.js";
import { $, ago, fill, h, moment, percent, refill } from "./dom.js";
import { claimCard, consequences, coverageCard, findingCard, sources } from "./evidence.js";
import { reviewsOf } from "./outbox.js";
import { link } from "./place.js";
import { coverage, excerpt, risk, tag } from "./rows.js";

const WHY = {
  warning: "The model grew unsure while writing. The verdict will take this one’s place when the answer ends.",
  disputed: "The detector allowed this answer, and its user objected in the next turn.",
  sampled: "The detector allowed this answer. It was drawn at random, so that misses get measured too.",
};
const DID = { confirmed: "confirmed it", dismissed: "dismissed it", note: "noted", undo: "undid a decision" };
let shown = null; // { item, detail, content }

function cardOf(number, onFind) {
  const { findings } = shown.detail?.automatic ?? shown.item;
  const passages = shown.detail?.passages[number - 1];
  return findingCard(findings[number - 1], number, { passages, isNumbered: findings.length > 1, onFind });
}

function flash(nodes, block) {
  for (const each of $("detail").querySelectorAll(".pointed")) each.classList.remove("pointed");
  for (const each of nodes) each.classList.add("pointed");
  nodes[0]?.scrollIntoView({ block });
}

// Shows the reason for a mark, a claim or the coverage without moving the answer: beside it, or else in a panel below.
function explain({ findings, claim }, origin) {
  const aside = $("detail").querySelector("aside");
  const isBeside = aside.offsetLeft > $("conversation").offsetLeft;
  $("reason").hidden = isBeside && !claim;
  if ($("reason").hidden) {
    const selector = findings?.map((each) => `[data-finding="${each}"]`).join() ?? ".coverage";
    return flash([...aside.querySelectorAll(selector)], "nearest");
  }
  const cards =
    findings?.map((each) => cardOf(each)) ?? (claim ? claimCard(claim) : coverageCard(shown.item, shown.detail?.gaps));
  fill($("reason-body"), cards).scrollTop = 0;
  if (origin) flash([origin], "nearest");
}

function findMark(number) {
  const marks = [...$("detail").querySelectorAll(".answer mark[data-findings]")];
  flash(
    marks.filter((each) => each.dataset.findings.split(",").includes(String(number))),
    "center",
  );
}

function head(item) {
  const share = item.claims.length ? item.feed.checked / item.claims.length : null;
  return [
    risk(item),
    tag(item),
    h(
      "button",
      {
        id: "coverage",
        class: share === 0 ? "quiet none" : "quiet",
        "data-key": "coverage",
        onclick: () => explain({}),
      },
      share != null && h("span", { class: "meter", style: { "--share": `${100 * share}%` } }),
      coverage(item),
    ),
  ];
}

function facts(item) {
  const only = (changes, text) => link(changes, { title: "Show only these" }, h("bdi", {}, text));
  return [
    h(
      "p",
      { class: "facts" },
      only({ conversation_id: item.conversation_id, status: "all", sort: "oldest" }, item.conversation_id),
      item.model && only({ model: item.model }, item.model),
      Object.entries(item.labels).map(([key, value]) => only({ label: `${key}=${value}` }, `${key}=${value}`)),
      h("span", {}, item.origin, item.time != null && `, ${moment(item.time)}`),
    ),
    WHY[item.feed.reason] && h("p", { class: "why" }, WHY[item.feed.reason]),
  ];
}

function story(item, trail, onChoose) {
  const reviews = reviewsOf(item);
  const review = (each) =>
    h(
      "li",
      {},
      h("b", {}, each.reviewer === "local" ? "You" : each.reviewer),
      ` ${DID[each.action]} `,
      each.isUnsent ? h("span", { class: "tag hollow" }, "Saving…") : ago(each.time),
      each.note && h("p", { class: "text note", dir: "auto" }, each.note),
    );
  const chart = () =>
    lineChart({
      height: 130,
      ticks: [0, 0.5, 1],
      format: percent,
      labels: trail.map((each) => `turn ${each.turn}`),
      series: [
        { name: "Risk", values: trail.map((each) => each.risk) },
        { name: "Trust lost", values: trail.map((each) => -each.bias) },
      ],
      chosen: trail.findIndex((each) => each.turn === item.turn),
      onChoose: (at) => onChoose(trail[at].id),
    });
  return [
    reviews.length > 0 && [h("h2", {}, "Reviews"), h("ul", { class: "plain", id: "reviews" }, reviews.map(review))],
    item.feed.revision > item.revision && h("p", { class: "muted" }, "Saved. The revised verdict has yet to go out."),
    consequences(item),
    trail.length > 1 && [h("h2", {}, `Over ${trail.length} answers of this conversation`), chart()],
  ];
}

// Until the conversation has come, the row's own words stand in for it.
function standIn(item, detail, failure) {
  const state = failure ? `The rest could not be loaded. ${failure}` : "Loading the conversation…";
  return [
    h("div", { class: "turn answer" }, excerpt(item, "text")),
    !detail && h("p", { class: failure ? "error" : "muted", role: "status" }, state),
  ];
}

function columns({ item, detail }, failure) {
  const { findings, recommendation } = detail?.automatic ?? item;
  return h(
    "div",
    { class: "columns" },
    h("div", { id: "conversation" }, detail?.answer ? conversation(detail, explain) : standIn(item, detail, failure)),
    h(
      "aside",
      {},
      findings.map((_, at) => cardOf(at + 1, detail?.answer && findMark)),
      findings.length > 0 && h("p", { class: "advice" }, `Advice to the application: ${recommendation}`),
      detail && sources(detail),
      coverageCard(item, detail?.gaps),
      h("div", { id: "story" }),
    ),
  );
}

// The text is drawn again only if it has changed, so that a colleague's note moves nothing that is being read.
export function showDetail(item, detail, failure, onChoose) {
  const text = String([item.feed.number, Boolean(detail?.answer)]);
  const content = String([text, detail ? [detail.automatic.id, detail.reply?.turn] : failure]);
  const [before, top] = [shown, $("detail").scrollTop];
  shown = { item, detail, text, content };
  refill($("head"), head(item));
  if (content !== before?.content) {
    $("reason").hidden = true;
    fill($("detail"), h("div", { id: "facts" }, facts(item)), columns(shown, failure));
    $("detail").scrollTop = text === before?.text ? top : 0;
    const start = $("detail").querySelector(".answer mark") ?? $("detail").querySelector(".answer h3");
    if (text !== before?.text) start?.scrollIntoView({ block: "nearest" });
  } else refill($("facts"), facts(item));
  fill($("story"), story(item, detail?.trail ?? [], onChoose));
}

export function showNothing(title, text) {
  shown = null;
  $("reason").hidden = true;
  fill($("head"));
  fill($("reason-body"));
  fill($("detail"), h("div", { class: "empty" }, h("h2", {}, title), h("p", {}, text)));
}

export function toggleFolds() {
  const folds = [...$("detail").querySelectorAll("details")];
  const open = folds.some((each) => !each.open);
  for (const each of folds) each.open = open;
}

export function hideReason() {
  $("reason").hidden = true;
}

$("close-reason").addEventListener("click", hideReason);
