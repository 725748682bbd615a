"""Runs `recordmill WORDS... --workers 1` in this process, and records what each part took.

`schedule.py` starts it. It needs a C compiler, for the sampler of the GIL.
"""

import contextlib
import ctypes
import json
import sys
import time
from dataclasses import asdict

from recordmill.cli import main as cli


class Recorder:
    def __init__(self, sampler):
        self.sampler = ctypes.CDLL(sampler)
        self.job, self.waves, self.task = {"removals": []}, [], None

    def ticks(self):
        return list((ctypes.c_long * 2).in_dll(self.sampler, "ticks"))

    def install(self):
        from recordmill.engine.runtime import partition_spec, scheduler
        from recordmill.engine.runtime.staging_area import StagingArea

        self.around(scheduler.Scheduler, "start", self.start)
        self.around(scheduler.Scheduler, "run_wave", self.run_wave)
        self.around(scheduler.Scheduler, "_run", self.run_task)
        self.around(scheduler.Scheduler, "remove_spills", self.remove_spills)
        self.around(scheduler.ProcessPool, "__init__", self.new_pool)
        self.around(scheduler, "copy_of", self.copy_of)
        self.around(StagingArea, "once", self.once)
        self.around(partition_spec, "_read_all", self.read_all)
        self.around(partition_spec, "map_in_processes", self.map_in_processes)

    @staticmethod
    def around(owner, name, wrapper):
        original = getattr(owner, name)
        setattr(owner, name, lambda *arguments: wrapper(original, *arguments))

    def start(self, start, scheduler, input_bytes):
        self.job |= {"input_bytes": input_bytes, "holds_gil": scheduler._stages.holds_gil}
        self.job |= {"stages": len(scheduler._stages.all), "scheduler_start": time.time()}
        start(scheduler, input_bytes)

    def new_pool(self, initialize, pool, size):
        """On more workers, the processes would start now."""
        self.job.setdefault("head_start", time.time())
        initialize(pool, size)

    def remove_spills(self, remove_spills, scheduler, stages):
        """The workers share this. It is neither a barrier nor part of the commit."""
        files = len(scheduler._stages.staging_area.local_spills(stages))
        began = time.time()
        remove_spills(scheduler, stages)
        self.job["removals"].append({"files": files, "began": began, "ended": time.time()})

    def run_wave(self, run_wave, *arguments):
        self.waves.append({"began": time.time(), "stages": {}})
        self.sampler.start()
        run_wave(*arguments)
        self.sampler.stop()
        self.waves[-1]["ended"] = time.time()

    def run_task(self, run, scheduler, number, index, item, placement):
        from recordmill.engine.runtime.placement import TaskTraits

        traits = TaskTraits.of(item)
        task = self.task = {"traits": asdict(traits), "loads": {}, "inputs": [], "batches": []}
        self.inputs = getattr(item, "spec", item).inputs if traits.parallel_inputs > 1 else None
        before, began, cpu = self.ticks(), time.perf_counter(), time.process_time()
        result = run(scheduler, number, index, item, placement)
        task["seconds"], task["cpu"] = time.perf_counter() - began, time.process_time() - cpu
        task["ticks"] = [now - then for now, then in zip(self.ticks(), before, strict=True)]
        stage = {"label": scheduler._stages.all[number].label, "tasks": []}
        self.waves[-1]["stages"].setdefault(number, stage)["tasks"].append(task)
        return result

    def copy_of(self, copy_of, task):
        from recordmill.engine.runtime import shipping

        # The driver pickles every task, whoever runs it.
        began = time.perf_counter()
        shipping._dump(task, main_by_name=True)
        self.task["dispatch"] = time.perf_counter() - began
        return copy_of(task)

    def once(self, once, staging_area, name, make):
        """Notes what the task uses that every process has to load for itself."""

        def timed_make():
            began = time.perf_counter()
            made = make()
            self.task["loads"][name] = time.perf_counter() - began
            return made

        self.task["loads"].setdefault(name, 0.0)
        return once(staging_area, name, timed_make)

    def read_all(self, read_all, inputs, task):
        """For inputs that threads could compute: the time to compute each, and to consume it."""
        if inputs != self.inputs:
            yield from read_all(inputs, task)
            return
        for input in inputs:
            began, reading = time.perf_counter(), []
            yield from _timed(input.read(task), reading)
            self.task["inputs"].append([sum(reading), time.perf_counter() - began - sum(reading)])

    def map_in_processes(self, map_in_processes, operation, stream, context):
        def batch_by_batch(batches, context):
            for batch in batches:
                seconds = []
                yield from _timed(operation(iter([batch]), context), seconds)
                self.task["batches"].append(sum(seconds))

        return map_in_processes(batch_by_batch, stream, context)


def _timed(stream, seconds):
    began = time.perf_counter()
    for batch in stream:
        seconds.append(time.perf_counter() - began)
        yield batch
        began = time.perf_counter()
    seconds.append(time.perf_counter() - began)


def process_costs():
    """The driver's time to start one more process, and that process's time until it can work."""
    from recordmill.engine.runtime.process_pool import ProcessPool

    with contextlib.ExitStack() as stack:
        for _ in range(2):
            pool, began = ProcessPool(1), time.perf_counter()
            pool.serve(None)
            stack.callback(pool.close, kill=False)
            pool.start()
            started = time.perf_counter()
            pool.submit(pool.pack(str))()
            # The first start also imports loky, and starts its trackers.
            yield {"spawn": started - began, "boot": time.perf_counter() - started}


def main(sampler, target, *words):
    recorder, exit_code = Recorder(sampler), cli.exit_code

    def recorded(arguments):
        recorder.install()
        code = exit_code(arguments)
        record = {**recorder.job, "waves": recorder.waves, "ended": time.time()}
        record["first_process"], record["next_process"] = process_costs()
        with open(target, "w") as file:
            json.dump(record, file)
        return code

    cli.exit_code, sys.argv[1:] = recorded, [*words, "--workers", "1"]
    cli.main()


if __name__ == "__main__":
    main(*sys.argv[1:])
