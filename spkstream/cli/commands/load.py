"""`spkstream load`: find how many calls a machine holds."""

import json
import sys
from enum import StrEnum
from typing import Annotated, Any

import typer

from spkstream.cli.options import JsonOption, ModelOption, ScorerOption
from spkstream.cli.server_options import BusKeysOption, FalseAcceptRateOption
from spkstream.errors import SettingsError


class Via(StrEnum):
    BUS = "bus"
    RTP = "rtp"
    AUDIOSOCKET = "audiosocket"
    TWILIO = "twilio"


def register(app: typer.Typer) -> None:
    app.command()(load)


def load(
    context: typer.Context,
    calls: Annotated[int, typer.Option(min=1, max=30_000, help="Calls at once.")] = 100,
    seconds: Annotated[float, typer.Option(min=0.1, max=86_400, help="The length of each call.")] = 60,
    ramp: Annotated[
        float | None,
        typer.Option(
            min=0, max=86_400, help="Start the calls over this many seconds. Default: a quarter of --seconds."
        ),
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, max=1000, help="Follow each call with another, to this many.")] = 1,
    bus: Annotated[
        str | None, typer.Option(metavar="ENDPOINT", help="A running server. Default: start a temporary one.")
    ] = None,
    bus_keys: BusKeysOption = None,
    via: Annotated[Via, typer.Option(case_sensitive=False, help="How the audio reaches the server.")] = Via.BUS,
    token: Annotated[
        str | None, typer.Option(envvar="SPKSTREAM_TAP_TOKEN", help="The server's websocket.token, for --via twilio.")
    ] = None,
    workers: Annotated[int | None, typer.Option(help="Workers of the temporary server. Default: as `serve`.")] = None,
    scorers: ScorerOption = None,
    false_accept_rate: FalseAcceptRateOption = None,
    model: ModelOption = None,
    as_json: JsonOption = False,
) -> None:
    """Play many real-time calls into a server, and report their delay. Exit status 1 if any was lost."""
    import math
    from contextlib import ExitStack
    from functools import partial

    from spkstream.bus.load import Plan, Sender, run_load
    from spkstream.taps.senders import SENDERS

    plan = Plan(calls, seconds, seconds / 4 if ramp is None else ramp, rounds)
    if math.isnan(plan.seconds + plan.ramp):
        raise SettingsError("--seconds and --ramp must be numbers")
    sender = SENDERS.get(via)
    with ExitStack() as stack:
        if bus is None:
            from spkstream.bus.settings import read_settings
            from spkstream.bus.temporary import temporary_server

            policy = {"scorers": scorers or None, "false_accept_rate": false_accept_rate}
            room = calls * min(rounds, 2)  # A call's successor opens before its final result has freed its place.
            tap: dict[str, Any] = {sender.listener: {"listen": "127.0.0.1:0"}} if sender else {}
            settings = read_settings(
                workers=workers, model=model, policy=policy, calls_per_worker=room, log_level="warning", **tap
            )
            _say("Starting a temporary server. A first start compiles the kernels, which takes a while.")
            bus = stack.enter_context(temporary_server(settings, "spkstream.taps.run"))
        elif workers or scorers or false_accept_rate is not None or _was_typed(context, "model"):
            raise SettingsError(
                "--workers, --scorer, --false-accept-rate and --model cannot change the server at --bus"
            )
        _say(f"Playing {calls} calls at once, for {plan.ramp + rounds * seconds:.0f} s in all.")
        figures = run_load(bus, plan, partial(sender, token=token) if sender else Sender, bus_keys)
    print(json.dumps(figures) if as_json else _summary(figures))
    raise typer.Exit(1 if figures["lost"] else 0)


def _was_typed(context: typer.Context, option: str) -> bool:
    source = context.get_parameter_source(option)
    return source is not None and source.name == "COMMANDLINE"


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _summary(f: dict[str, Any]) -> str:
    reasons = "".join(f"; {reason}: {count}" for reason, count in f["lost_by_reason"].items())
    delay = f"p50 {f['p50_ms']} ms, p99 {f['p99_ms']} ms, worst {f['max_ms']} ms, over {f['results']} results"
    return "\n".join(
        [
            f"calls      {f['finished']} finished, {f['lost']} lost{reasons}",
            f"audio      {f['peak_calls']} calls at the peak, {f['speech_share']:.0%} speech",
            f"delay      {delay if f['results'] else 'no results'}",
            f"workers    {f['worker_cpu_seconds']} s of CPU ({f['calls_per_worker_core']} calls a core at that rate), "
            f"{f['worker_kb_per_call']} KB a call with its voiceprint, "
            f"{f['worker_waited_seconds']} s waiting for a core",
            f"gateway    {f['gateway_cpu_seconds']} s of CPU ({f['calls_per_gateway_core']} calls a core), "
            f"{f['gateway_kb_per_call']} KB a call",
            f"generator  {f['generator_cpu_seconds']} s of CPU, at worst {f['generator_late_ms']} ms late",
        ]
    )
