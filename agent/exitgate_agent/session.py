"""From settings to a finished run. Whatever is wrong with the settings is found before the model is asked."""

from pathlib import Path

from exitgate_agent import bundles, providers, skills, transcript, workspace
from exitgate_agent.chat import Chat
from exitgate_agent.console import Console
from exitgate_agent.cost import built_in_price, load_price
from exitgate_agent.errors import AgentExit, ExitStatus
from exitgate_agent.loop import Agent, TurnLimits
from exitgate_agent.options import DEFAULT_MODELS, AgentOptions
from exitgate_agent.prompt import system_prompt
from exitgate_agent.providers import Provider
from exitgate_agent.tools import box, confirm
from exitgate_agent.transcript import Transcript


def prepare(options: AgentOptions, console: Console) -> Agent:
    if options.task is not None and not options.task.strip():
        raise AgentExit("The task is empty. Leave it out to chat.")
    rules = confirm.patterns(options.confirm, defaults=options.default_confirm)
    earlier = _load_earlier(options, console) if options.resume or options.resume_from else None
    name = earlier.provider if earlier else options.provider or "anthropic"
    model = earlier.model if earlier else options.model or DEFAULT_MODELS[name]
    price = load_price(options.prices, model) if options.prices else built_in_price(name, model)
    if options.max_cost is not None and price is None:
        raise AgentExit(f"--max-cost needs --prices, since no price is built in for {name}'s {model}.")
    provider = providers.connect(name, max_tokens=options.max_tokens, timeout=options.request_timeout)
    history = earlier or _new_transcript(options, provider, name, model, console)
    history.open_calls(provider)
    limits = TurnLimits(options.max_steps, options.max_cost, options.max_time, options.compact_at)
    return Agent(provider, box.Toolbox(console, rules, options.tool_timeout), history, console, limits, price)


def work(agent: Agent, options: AgentOptions) -> ExitStatus:
    unfinished = agent.transcript.messages and not agent.transcript.finished
    if options.task is None and unfinished and options.inputs:
        raise AgentExit(
            "To give files to an unfinished conversation, add a task that says what they are for."
        )
    files_note = workspace.stage(options.inputs)
    try:
        if options.task is not None:
            # An argument that is not UTF-8 arrives with surrogates, which no SDK can send.
            agent.turn(options.task.encode(errors="replace").decode() + files_note)
        elif unfinished:
            agent.turn(None)
        else:
            return Chat(agent, files_note).run()
        return ExitStatus.DONE
    finally:
        agent.toolbox.kill_all()


def _load_earlier(options: AgentOptions, console: Console) -> Transcript:
    earlier = transcript.load(options.resume_from or transcript.latest())
    if options.provider not in (None, earlier.provider) or options.model not in (None, earlier.model):
        raise AgentExit(
            f"That conversation is with {earlier.provider}'s {earlier.model}, and cannot change model."
        )
    if options.skills or options.shell_function:
        console.note("A resumed conversation keeps its skills and tools, whatever the flags say.")
    return earlier


def _new_transcript(
    options: AgentOptions, provider: Provider, name: str, model: str, console: Console
) -> Transcript:
    found = skills.gather([_folder(each, options, console) for each in options.skills], console.note)
    native = name == "openai" and not options.shell_function
    tools = provider.tools(box.functions(), found if native else None)
    system = system_prompt([] if native else found)
    return Transcript.model_validate({"provider": name, "model": model, "system": system, "tools": tools})


def _folder(skill: str, options: AgentOptions, console: Console) -> Path:
    reference = bundles.REFERENCE.fullmatch(skill)
    if not reference:
        return Path(skill)
    if not options.skill_source:
        raise AgentExit(f"--skill {skill} needs --skill-source, the folder or URL that holds bundles.")
    name, version = reference.groups()
    return bundles.install(name, version, options.skill_source, options.request_timeout, console.note)
