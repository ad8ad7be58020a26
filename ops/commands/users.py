"""`doubtline users`: who may use the feed. Changes reach a running feed at once."""

import getpass
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from doubtline.connectors.phrases import plural
from doubtline.ops.settings import Settings
from doubtline.ops.terminal import console
from doubtline.schemas.errors import DoubtlineError

if TYPE_CHECKING:
    from doubtline.connectors.feed.accounts import Accounts

users = typer.Typer(rich_markup_mode=None, no_args_is_help=True, help="Manage the feed's logins and API tokens.")
Name = Annotated[str, typer.Argument(metavar="NAME")]


def _accounts() -> "Accounts":
    from doubtline.connectors.feed.accounts import Accounts
    from doubtline.connectors.feed.tables import open_feed

    return Accounts(open_feed(Settings.load().database("feed")))


@users.command()
def add(name: Name) -> None:
    """Add a user, or set a new password. It is asked for, or read from standard input."""
    if sys.stdin.isatty():
        password = getpass.getpass("Password: ")
        if getpass.getpass("Again: ") != password:
            raise DoubtlineError("the two passwords differ")
    else:
        password = sys.stdin.readline().rstrip("\r\n")
    _accounts().set_password(name, password)
    console().print(f"{name} can log in.")


@users.command()
def remove(name: Name) -> None:
    """Remove a user, with their sessions and tokens. Their reviews stay."""
    (accounts := _accounts()).remove(name)
    console().print(f"Removed {name}.")
    if not accounts.exist():
        console().print("No user is left, so the feed serves nobody. Run `doubtline users add NAME`, or `users open`.")


@users.command("open")
def open_to_this_machine() -> None:
    """After the last user is removed, serve this machine with no login again."""
    _accounts().open_to_this_machine()
    console().print("Anyone on this machine can use the feed.")


@users.command("list")
def list_users() -> None:
    """Print each user."""
    for name, tokens in _accounts().tokens_by_user().items():
        console().print(f"{name}  {plural(tokens, 'API token')}")


@users.command()
def token(name: Name) -> None:
    """Print a new API token that acts as this user. It cannot be shown again."""
    print(_accounts().issue(name, "token"))


@users.command()
def revoke(name: Name) -> None:
    """Revoke all of a user's API tokens."""
    console().print(f"Revoked {plural(_accounts().revoke_tokens(name), 'token')}.")
