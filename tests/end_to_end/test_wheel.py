import json
import os
import subprocess
import sys
import zipfile


def test_the_wheel_trains_from_a_folder_with_its_own_agent_and_protocol(pytestconfig, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=pytestconfig.rootpath, check=True)
    site, folder = tmp_path / "site", tmp_path / "folder"
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site)
    folder.mkdir()
    for name in ("agent.py", "protocol.py", "envserver.py"):
        (folder / name).write_text("raise SystemExit('imported by mistake')")

    def python(*arguments):
        env = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.run(
            [sys.executable, *arguments], cwd=folder, env=env, capture_output=True, text=True
        )

    assert python("-c", "import stepwire; print(stepwire.__file__)").stdout.startswith(str(site))
    trained = python("-m", "stepwire", "train", "CartPole-v1", "--algo", "sarsa", "--steps", "300", "--json")
    assert json.loads(trained.stdout)["steps"] == 300, trained.stderr
    assert "Compiling" in trained.stderr
