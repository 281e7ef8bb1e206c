"""Checked by mypy, and never run: a subscription yields just the classes that were asked for."""

from typing import assert_type

from purgatorio import (
    AnnouncementsChanged,
    Directory,
    Dropped,
    FetchBegan,
    FetchEnded,
    FetchQueued,
    Held,
    HuntEnded,
    Notice,
    RefsChanged,
    Released,
    System,
)


def subscriptions(system: System, directory: Directory) -> None:
    assert_type(system.subscribe().get(), Notice)
    assert_type(system.subscribe(Held, backlog=1).get(), Held)
    assert_type(directory.subscribe(Released, Dropped, after=0).get(), Released | Dropped)
    all_but_one = system.subscribe(
        Held,
        Released,
        Dropped,
        RefsChanged,
        HuntEnded,
        FetchBegan,
        FetchEnded,
        FetchQueued,
        AnnouncementsChanged,
    )
    assert_type(
        all_but_one.get(),
        Held
        | Released
        | Dropped
        | RefsChanged
        | HuntEnded
        | FetchBegan
        | FetchEnded
        | FetchQueued
        | AnnouncementsChanged,
    )
