// Which answer is open. It changes at once, from what its row holds, so a key always means the answer on screen.

import { showDetail, showNothing } from "./detail.js";
import { $ } from "./dom.js";
import * as list from "./list.js";
import { emit, on } from "./live.js";
import { keep, kept, referTo } from "./memory.js";
import { decisionOf } from "./outbox.js";
import * as place from "./place.js";
import { ask, insist, latestOnly } from "./server.js";

const AHEAD = 10; // rows from an edge of the list, at which more are asked for
const PLACES = 20; // lists whose place is remembered
const phone = matchMedia("(max-width: 760px)");
const [nextSignal, nextPrefetchSignal] = [latestOnly(), latestOnly()];
let detail = null; // of the chosen item, once it has come
let prefetched = null; // the detail of the row after it
let failure = null; // why the chosen item's detail has not come
let lost = null; // the conversation of the answer that the page says is gone
let isAdvancing = false; // the next answer to review opens as soon as there is one

export let chosen = null;

const isChosen = (item) => item?.feed.number === chosen?.feed.number;
const isDue = ({ item, matches }) => matches && !decisionOf(item) && item.feed.reason !== "warning";
const position = () => list.rows().indexOf(list.get(list.cursor));

// Makes the page match the URL, and loads no more than that needs.
export function show() {
  const wanted = place.get("item");
  if (list.current()?.query !== place.listQuery() || !list.isLoaded) {
    list.begin();
    return wanted ? open(wanted) : resume();
  }
  list.point(list.cursor);
  if (!wanted) return phone.matches ? close() : chosen ? remember() : openIfIdle();
  if (wanted !== chosen?.id) return open(wanted);
}

// Opens an answer of which only an id is known.
export async function open(verdict) {
  const known = list.rows().find(({ item }) => item.id === verdict);
  if (known) return choose(known.item);
  wait();
  const page = await load(verdict);
  if (page?.around) choose(page.around.item);
  else if (page) closeAsLost();
}

// Goes back to where the moderator last was in this list.
async function resume() {
  wait(!phone.matches);
  const page = await load(kept.places.find((each) => each.query === list.current().query)?.verdict);
  if (!page) return;
  list.point((page.around?.item ?? page.items[0])?.feed.number ?? null);
  if (page.around?.matches === false) list.remove(list.cursor);
  if (list.cursor == null || phone.matches) close();
  else choose(list.get(list.cursor).item);
}

// Gives null if there is nothing more to do: the load failed or was replaced, or an answer is open.
async function load(around) {
  const page = await list.load(around);
  if (!page || !chosen) return page;
  if (list.get(chosen.feed.number)) {
    list.point(chosen.feed.number);
    refreshChosen(list.get(chosen.feed.number).item);
  } else if (around === chosen.id) closeAsLost();
  else await load(chosen.id);
  return null;
}

// Takes in new rows and drops those that are done. The open answer stays open.
export async function refresh() {
  const here = list.get(list.cursor);
  const page = await load((chosen ?? (here?.matches ? here.item : null))?.id);
  if (page && !phone.matches) step(0);
}

export function choose(item) {
  const isOther = !isChosen(item);
  [isAdvancing, lost] = [false, null];
  if (isOther) [detail, failure] = [prefetched?.item.feed.number === item.feed.number ? prefetched : null, null];
  if (isOther || item.feed.changed > chosen.feed.changed) chosen = item;
  document.body.classList.add("reading");
  if (isOther) emit("chosen", item);
  draw();
  if (list.get(item.feed.number)) list.point(item.feed.number);
  else load(item.id);
  fetchDetail();
  lookAhead();
  remember();
}

function remember() {
  const { query } = list.current();
  keep({
    places: [...kept.places.filter((each) => each.query !== query), { ...referTo(chosen), query }].slice(-PLACES),
  });
  place.remember(chosen.id, phone.matches);
}

function draw() {
  showDetail(chosen, detail, failure, open);
  emit("drawn");
}

async function fetchDetail() {
  const onFailure = (error) => {
    failure = `${error.message} Trying again…`;
    draw();
  };
  try {
    const found = await insist(`verdicts/${encodeURIComponent(chosen.id)}`, { signal: nextSignal(), onFailure });
    if (!found) return;
    [detail, failure] = [found, null];
    if (found.item.feed.changed >= chosen.feed.changed) chosen = found.item;
  } catch (error) {
    if (error.status === 404) return closeAsLost();
    failure = error.message;
  }
  draw();
}

function lookAhead() {
  const [rows, at] = [list.rows(), position()];
  if (at < 0) return;
  if (list.hasMore("next") && at >= rows.length - AHEAD) list.extend("next");
  if (list.hasMore("previous") && at < AHEAD) list.extend("previous");
  if (!rows[at + 1]) return;
  ask(`verdicts/${encodeURIComponent(rows[at + 1].item.id)}`, { signal: nextPrefetchSignal() }).then(
    (found) => (prefetched = found),
    () => {}, // it is asked for again when it is opened
  );
}

function refreshChosen(item) {
  if (!chosen || !isChosen(item) || item.feed.changed <= chosen.feed.changed) return;
  chosen = item;
  draw();
}

function clear(title, text, isReading) {
  nextSignal();
  chosen = detail = lost = null;
  isAdvancing = false;
  document.body.classList.toggle("reading", isReading);
  showNothing(title, text);
  emit("chosen", null);
  emit("drawn");
}

const wait = (isReading = true) => clear("Loading…", "", isReading);

export function close(title) {
  const hasDue = list.rows().some(isDue);
  const usual = hasDue || list.current().isNarrowed ? "No answer is open" : "The queue is clear";
  const advice = phone.matches ? "" : hasDue ? "Press J to go on." : "The next answer will open here.";
  clear(title ?? usual, advice, Boolean(title));
  place.remember("");
  list.point(list.cursor);
}

// A request can find the answer gone before the event comes that says why.
function closeAsLost() {
  const conversation = chosen?.conversation_id;
  close("This answer is no longer stored");
  lost = conversation;
}

export function step(by) {
  const to = list.rows()[chosen ? position() + by : Math.max(position(), 0)];
  if (to) choose(to.item);
}

export async function toTop() {
  if (list.hasMore("previous")) {
    wait();
    if (!(await load())) return;
  }
  if (list.rows().length) choose(list.rows()[0].item);
}

// After a decision: the next that nobody has decided, then any that were passed over, then whatever has come since.
export async function advance() {
  const [rows, at] = [list.rows(), position()];
  const later = rows.slice(at + 1).find(isDue);
  if (later) return choose(later.item);
  if (list.current().status !== "open") return step(1);
  const earlier = !list.hasMore("next") && rows.find(isDue);
  if (earlier) return choose(earlier.item);
  if (!(list.hasMore("next") || list.hasMore("previous") || list.hasNews())) return close();
  wait();
  isAdvancing = true;
  const hasGrown = await (list.hasMore("next") ? list.extend("next") : load());
  if (hasGrown && isAdvancing) await advance();
}

async function openIfIdle() {
  if (chosen || isAdvancing || place.view() !== "queue" || list.rows().some((each) => each.matches)) return;
  if (!list.hasNews()) return;
  isAdvancing = true;
  await refresh();
  isAdvancing = false;
}

on("entered", () => chosen && fetchDetail()); // the end of a session may have stopped it
on("listed", openIfIdle);
on("item", ({ item }) => {
  refreshChosen(item);
  // A review of a neighbour moves the conversation's chart, and a warning's answer comes with its verdict.
  if (item.conversation_id === chosen?.conversation_id) fetchDetail();
});
on("saved", (_, item) => refreshChosen(item));
on("refused", (_, error) => refreshChosen(error.item));
on("outbox", (action) => action.number === chosen?.feed.number && draw());
on("forget", ({ conversation_id: name }) => {
  prefetched = null;
  nextPrefetchSignal();
  if ((chosen?.conversation_id ?? lost) === name) close("This conversation was forgotten");
});

$("list").addEventListener("click", ({ target }) => {
  const clicked = list.get(Number(target.closest("li")?.dataset.number));
  if (clicked) choose(clicked.item);
});
$("show-new").addEventListener("click", refresh);
$("back").addEventListener("click", () => place.leaveAnswer() || close());
