"""Worker processes, and the programs that start them."""

import os
import subprocess
import sys
import time
from multiprocessing.process import BaseProcess
from pathlib import Path

import pytest
from processes import wait_for

from fbrt_bench.runner.executors import local
from fbrt_bench.workers.worker import Worker


def test_a_script_needs_no_main_guard_and_its_folder_shadows_nothing(project):
    Path("scripts").mkdir()
    Path("scripts/mine.py").write_text(
        "import sys\nfrom fbrt_bench import api\nprint('once')\n"
        "report = api.run('tiny.yaml', measures=['cost'], progress=False)\n"
        "print(report.suites[0].rows[1].value('params'), 'torch' in sys.modules)"
    )
    for name in ("torchvision", "random"):
        Path(f"{name}.py").write_text("raise SystemExit('shadowed')")
    done = subprocess.run([sys.executable, "scripts/mine.py"], capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (["once", "839216", "False"], "")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its workers")
def test_the_fork_server_never_touches_cuda(tmp_path):
    """A process that has asked the driver anything cannot use a GPU in its forks."""
    script = (
        "import os, sys, torch\n"
        "torch.cuda._lazy_init = torch._C._cuda_getDeviceCount = lambda: os._exit(3)\n"
        "import fbrt_bench.workers.preload\n"
        "sys.exit(4 * any(name.startswith('fbrt_bench.models') for name in sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], env=os.environ).returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its workers")
def test_a_librarys_lock_in_a_worker_leaves_no_warning():
    script = (
        "from fbrt_bench.workers.worker import Worker\n"
        "worker, code = Worker(), 'import multiprocessing as m; m.kept = m.RLock()'\n"
        "worker.result(worker.submit(exec, code, {}))\n"
        "worker.submit(__import__('time').sleep, 60)\n"
        "Worker.close_all([worker])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_worker_is_replaced_after_a_failure_and_only_then(project, cli, monkeypatch):
    used, start = [], local._Slot.start

    def note(slot, *arguments):
        start(slot, *arguments)
        used.append(slot.worker)

    monkeypatch.setattr(local._Slot, "start", note)
    rows = "variants: [{name: A, train: {lr: 1.0e+38}}, {name: B}]"
    Path("s.yaml").write_text(f"extends: tiny.yaml\n{rows}")
    assert "not finite" in cli("run s.yaml --measure accuracy", status=1).stderr
    assert [used.index(worker) for worker in used] == [0, 1, 1, 1]


def save_when_stopped(folder):
    sys.platform = "win32"
    os.kill = lambda *_: os._exit(15)  # which is all that it does on Windows
    try:
        Path(folder, "began").touch()
        while True:
            time.sleep(0.01)
    finally:
        time.sleep(0.2)
        Path(folder, "saved").touch()


def test_a_worker_gets_the_time_to_save_where_sigterm_would_kill_it(tmp_path, monkeypatch):
    monkeypatch.setattr(BaseProcess, "terminate", lambda process: process.kill())
    worker = Worker()
    worker.submit(save_when_stopped, tmp_path)
    wait_for((tmp_path / "began").exists)
    Worker.close_all([worker])
    assert (tmp_path / "saved").exists()
