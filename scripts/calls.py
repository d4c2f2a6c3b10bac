"""A request for each call that answers at once, and timing it over gRPC and as JSON."""

from __future__ import annotations

import http.client
import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from statistics import median
from typing import Any

import grpc
from google.protobuf import descriptor, descriptor_pool, json_format, message_factory

Request = dict[str, Any]
Send = Callable[[Request], object]
SECONDS_PER_CALL, MOST_CALLS = 0.3, 100
SPARE_MODELS = ("spare0", "spare1")
SERVICES = ("admin", "data", "evaluation", "model", "placement", "recommendation")


@dataclass
class Call:
    """`request` gives the nth request, and `command` does the same from the command line.

    A call that uses something up is made `once` over each interface.
    """

    method: str
    request: Callable[[int], Request]
    command: str = ""
    label: str = ""
    once: bool = False


@cache
def described(method: str) -> descriptor.MethodDescriptor:
    pool = descriptor_pool.Default()
    files = [pool.FindFileByName(f"kindred/v1/{name}.proto") for name in SERVICES]
    services = [service for file in files for service in file.services_by_name.values()]
    return next(service.methods_by_name[method] for service in services if method in service.methods_by_name)


def path(method: str) -> str:
    return f"/{described(method).containing_service.full_name}/{method}"


def over_grpc(channel: grpc.Channel, method: str) -> Send:
    message, send = message_factory.GetMessageClass(described(method).input_type), channel.unary_stream(path(method))
    return lambda request: list(send(json_format.ParseDict(request, message()).SerializeToString()))


def over_json(connection: http.client.HTTPConnection, route: str) -> Send:
    def send(request: Request) -> None:
        connection.request("POST", route, json.dumps(request), {"content-type": "application/json"})
        reply = connection.getresponse()
        text = reply.read()
        if reply.status != 200:
            raise RuntimeError(text)

    return send


def median_ms(send: Send, requests: Iterator[Request]) -> float:
    seconds: list[float] = []
    for request in islice(requests, MOST_CALLS):
        start = time.perf_counter()
        send(request)
        seconds.append(time.perf_counter() - start)
        # The first call may load something, and does not count.
        if len(seconds) > 1 and sum(seconds[1:]) > SECONDS_PER_CALL:
            break
    return round(1e3 * median(seconds[1:] or seconds), 3)


def of_model(model: str, users: list[str], items: list[str]) -> list[Call]:
    def asked(n: int) -> Request:
        return {"model": model, "user": users[n % len(users)]}

    def ranked(n: int) -> Request:
        return asked(n) | {"candidates": [{"id": one} for one in items]}

    def alike(n: int) -> Request:
        return {"model": model, "like": [{"id": items[n % len(items)]}]}

    flags = f"--model {model} --user {users[0]}"
    if model == "value":
        batch = Call("StreamPredict", lambda n: {"requests": [asked(n)]})
        return [Call("Predict", asked, f"predict {flags}"), batch]
    calls = [Call("Recommend", asked, f"recommend {flags}")]
    if model in ("als", "auto", "ranker"):
        calls += [
            Call("Rank", ranked),
            Call("Explain", lambda n: {"recommend": asked(n)}, f"recommend {flags} --explain"),
        ]
    if model in ("auto", "ranker"):
        calls.append(Call("GetFeatures", lambda n: asked(n) | {"item": items[n % len(items)]}, f"features {flags}"))
    if model == "complements":
        calls.append(Call("ListBundles", lambda _: {"model": model}, f"bundles --model {model}"))
    if model == "als":
        calls += [
            Call("StreamRecommend", lambda n: {"requests": [asked(n)]}),
            Call("StreamRank", lambda n: {"requests": [ranked(n)]}),
            Call("FindSimilar", alike, f"similar item:{items[0]} --model {model}"),
        ]
    return calls


def of_lifecycle(model: str, user: str) -> list[Call]:
    """Later ones use what earlier ones made."""
    policy = {"diversity": 0.3, "fatigue": {"penalty": 0.1}}
    placement = {"sources": [{"model": model}], "policy": policy}

    def started(n: int) -> Request:
        return {"experiment": {"name": f"e{n}", "placement": f"p{n}", "challengers": ["p2"]}}

    return [
        *(Call(method, lambda _: {"id": 1}) for method in ("GetJob", "WatchJob", "CancelJob")),
        Call("GetModel", lambda _: {"model": model}, f"models {model}"),
        Call("PromoteModel", lambda _: {"model": model, "version": 1}, f"promote {model} 1"),
        Call("PruneModel", lambda _: {"model": model}, f"prune {model}"),
        Call("SetSchedule", lambda _: {"schedule": {"model": model, "every": "30d"}}, f"schedule {model} --every 30d"),
        Call("SetPlacement", lambda n: {"placement": placement | {"name": f"p{n % 3}"}}),
        Call("StartExperiment", started, once=True),
        Call(
            "Recommend",
            lambda _: {"placement": "p0", "user": user},
            f"recommend --placement p0 --user {user}",
            "placement",
        ),
        Call("ListImpressions", lambda _: {}),
        Call("GetExperiment", lambda _: {"name": "e0"}, "experiment show e0"),
        Call("StopExperiment", lambda n: {"name": f"e{n}"}, once=True),
        Call("DeletePlacement", lambda n: {"name": f"p{n}"}, once=True),
        Call("DeleteModel", lambda n: {"model": SPARE_MODELS[n]}, once=True),
    ]


def of_data(users: list[str], items: list[str]) -> list[Call]:
    """Reads, and then writes. The first call does nothing, and so is the limit of all."""

    def user(n: int) -> str:
        return users[n % len(users)]

    def event(n: int) -> Request:
        return {"events": [{"id": f"e{n}", "user": user(n), "item": items[0], "type": "timed", "value": 1 + n % 2}]}

    def changed(side: str) -> Callable[[int], Request]:
        return lambda n: {side: [{"id": f"new{n}", "attributes": {"stock": n}}], "patch": True}

    with_kpi = [{"id": one, "attributes": {"kpi": n % 7}} for n, one in enumerate(users)]
    plain = {"ListSchedules": "schedule", "GetStats": "stats", "GetSchema": "schema", "CheckData": "check"}
    plain |= {"ListModels": "models", "ListJobs": "jobs", "ListAlgorithms": "algorithms", "ListKeys": "key list"}
    plain |= {"ListPlacements": "placement show", "ListExperiments": "experiment show"}
    plain |= dict.fromkeys(("ListDatasets", "ListUsers", "ListItems"), "")
    return [
        *(Call(method, lambda _: {}, command) for method, command in plain.items()),
        Call("GetUser", lambda n: {"id": user(n)}),
        Call("GetItem", lambda _: {"id": items[0]}),
        Call("ListEvents", lambda n: {"selector": {"user": user(n)}}),
        Call("RecordEvents", event),
        Call("GetEvent", lambda _: {"id": "e0"}),
        Call("UpsertEvents", event),
        Call("UpsertUsers", lambda _: {"users": with_kpi, "patch": True}, label=f"of {len(users)}"),
        Call("SuggestValues", lambda _: {"kpi": "kpi"}),
        Call("MergeGuest", lambda n: {"guestUser": f"guest{n}", "user": user(n)}, f"merge guest {users[0]}"),
        Call("DeleteEvents", lambda n: {"selectors": [{"id": f"e{n}"}]}),
        Call("UpsertUsers", changed("users")),
        Call("UpsertItems", changed("items")),
        *(Call(method, lambda n: {"ids": [f"new{n}"]}) for method in ("DeleteUsers", "DeleteItems")),
        Call(
            "UpdateSchema", lambda n: {"schema": {"eventTypes": [{"name": "x", "weight": n}]}}, "schema --set type.x=1"
        ),
    ]
