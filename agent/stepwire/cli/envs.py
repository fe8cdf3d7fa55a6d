import click

from stepwire.cli import options, output

OTHER_FORMS = {
    "CartPole-v1": "a Gymnasium id; --gymnasium lists them",
    "plant.py:Plant": "a class or function in a file, or module:Name",
    "maze.txt": "a grid map",
    "tank.toml": "the description of an FMU",
    "exec:COMMAND": "a program that speaks the protocol",
    "tcp://HOST:PORT": "a running simulator, or ipc://PATH",
    "listen:ENDPOINT": "a simulator that will dial in",
}


@click.command()
@click.option("--gymnasium", "registered", is_flag=True, help="List Gymnasium's ids instead.")
@options.as_json
def command(registered: bool, as_json: bool) -> None:
    """List the built-in tasks, and the other ways to name an environment."""
    import gymnasium

    from stepwire_envserver.tasks import TASKS

    if registered:
        ids = sorted(gymnasium.registry)
        output.show_result({"gymnasium": ids}, as_json, *ids)
        return
    tasks, lines = [], [f"{'TASK':20}{'GAMMA':7}{'ACTIONS':9}{'SENSORS':25}GOAL"]
    for name, (make, summary) in TASKS.items():
        about = make().metadata
        gamma, sensors, actions = about.get("gamma"), about["sensor_names"], about.get("action_names")
        tasks.append(
            {"name": name, "summary": summary, "gamma": gamma, "sensors": sensors, "actions": actions}
        )
        count = len(actions) if actions else "Box"
        lines.append(f"{name:20}{gamma or '':<7}{count:<9}{', '.join(sensors):25}{summary}")
    lines += ["", "ENV can also be:", *(f"{form:20}{meaning}" for form, meaning in OTHER_FORMS.items())]
    output.show_result({"tasks": tasks}, as_json, *lines)
