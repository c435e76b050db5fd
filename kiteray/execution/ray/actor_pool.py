"""Keeping as many actors as the work can use and the nodes can hold."""

import asyncio
import math
import time
from collections import Counter
from dataclasses import replace

from kiteray.errors import ClusterError, InputError, one_line
from kiteray.execution.actor_layout import ActorLayout, plan_layout, trials_on
from kiteray.execution.ray import ray_tasks, runtime
from kiteray.execution.ray.actor import Card, ModelActor
from kiteray.execution.ray.patches import ray
from kiteray.execution.ray.scheduler import ALL_WORK, Scheduler, Slot, WorkKind
from kiteray.execution.ray.transfers import Transfers
from kiteray.execution.ray.watchdog import SECONDS_TO_FIRST_BEAT
from kiteray.progress import Observer

SHARDS_WORTH_AN_ACTOR = 4
MOST_FAILED_STARTS = 3
AUTOSCALER_ANSWERS_IN_SECONDS = 20
NODES_ARRIVE_IN_SECONDS = 1200
PATIENCE_SECONDS = 30
SHARED_WORK = WorkKind.DESCRIBING | WorkKind.SMALL_NETWORK

RemoteActor = ray.remote(ModelActor)


class ActorPool:
    """Starts and kills actors. One gets work only once it is running, so nothing waits on one that has no node yet.

    Such an actor is how the autoscaler is asked for more, and the request ends with the actor. The layout is planned
    again whenever one arrives, since that shows a new node, or a GPU that cannot be used.

    An actor on CPUs lends its cores to tasks while it rests. One on a GPU lends most of them for good: to CPU workers
    and, while small models wait, to sharers. A sharer is a further actor on the same card, which reserves nothing.
    """

    def __init__(self, device: str, actors: int | None, embedded: bool, resident_bytes: int) -> None:
        self.embedded, self.observer = embedded, Observer()
        self.scheduler = Scheduler(self._start_actors)
        self.transfers = Transfers()
        self._device, self._actors, self._resident_bytes = device, actors, resident_bytes
        self._starting: set[asyncio.Task[None]] = set()
        self._sharing: dict[asyncio.Task[None], Slot] = {}  # the sharers that are starting, with their lenders
        self._cards: dict[Slot, Card] = {}  # of the actors that may still get sharers
        self._failed_starts = 0
        self._is_warm = False
        self._unusable_gpus: dict[str, str] = {}  # the reason, by node
        self._notes: set[str] = set()
        self.layout = self._plan()

    def suits(self, device: str, actors: int | None) -> bool:
        """Whether a new run with these settings would plan the actors that this pool has."""
        return (device, actors) == (self._device, self._actors) and self._plan() == self.layout

    @property
    def actors(self) -> list[Slot]:
        """The slots of the running actors that reserve their own resources."""
        return [slot for slot in self.scheduler.all if not slot.lender]

    def warm_up(self) -> None:
        """Have all the actors of an embedded Ray start and import torch together, and not each at its first work."""
        if self.embedded and not self._is_warm:
            self._is_warm = True
            for slot in self.actors:
                slot.actor.warm_up.remote(False)
            self._start_actors(self.layout.actors)
            for _ in range(self.layout.actors * self.layout.lent):  # beside a GPU, their cores rest meanwhile
                ray_tasks.warm_up.remote()

    def threads_for(self, slot: Slot) -> int:
        """The threads of a task that starts now. On a CPU worker it also uses the cores of those that rest."""
        if not slot.lender:
            return slot.threads
        workers = sum(each.takes is WorkKind.TASK for each in self.scheduler.all)
        tasks = workers - len(self.scheduler.free(WorkKind.TASK)) + self.scheduler.backlog(WorkKind.TASK)
        return max(1, min(slot.lender.threads, workers // max(1, tasks)))

    def training_threads(self, slot: Slot, alone: bool) -> int:
        """The threads of a trial on CPUs: its share of the cores that the pool has on its node, or all of them."""
        if self.layout.gpus:
            return slot.threads
        actors = self.layout.actors if self.embedded else sum(each.node == slot.node for each in self.actors)
        cores = max(slot.threads, int(actors * self.layout.cores))
        return cores if alone else cores // trials_on(cores, actors)

    def kill(self, slot: Slot) -> None:
        if slot in self.transfers:
            self.transfers.kill(slot)
        _kill(slot.actor)
        if slot not in self.scheduler.all or not slot.actor:
            return
        self.scheduler.remove(slot)
        self._cards.pop(slot, None)
        self.stop_sharing(slot)
        for lent in self._lent_by(slot):  # a busy sharer ends with its last reference
            self.scheduler.remove(lent)
        if slot.lender:
            self._add_cpu_worker(slot.lender)

    def stop_sharing(self, lender: Slot) -> None:
        """End an actor's sharers that rest, since training needs their memory."""
        for slot in self.scheduler.free(WorkKind.SMALL_NETWORK):
            if slot.lender is lender:
                self.kill(slot)

    def close(self) -> None:
        self.layout = replace(self.layout, most=0)  # work that is still winding down must start no actor
        self._cards.clear()
        self.transfers.close()
        for task in (*self._starting, *self._sharing):
            task.cancel()
        for slot in list(self.scheduler.all):
            self.scheduler.remove(slot)
            _kill(slot.actor)

    def _start_actors(self, least: int = 1) -> None:
        self._start_sharers()
        running = len(self.actors)
        if running + len(self._starting) >= self.layout.most:
            return
        backlog = self.scheduler.backlog()
        that_fit = min(self.layout.actors, running + backlog)
        with_growth = running + min(running, math.ceil(backlog / SHARDS_WORTH_AN_ACTOR))
        for _ in range(min(self.layout.most, max(that_fit, with_growth, least)) - running - len(self._starting)):
            task = asyncio.create_task(self._start())
            self._starting.add(task)
            task.add_done_callback(self._started)

    def _start_sharers(self) -> None:
        if not self._cards or self._actors:  # --actors is how a user keeps a GPU for fewer models
            return
        wanted = self.scheduler.backlog(SHARED_WORK) // SHARDS_WORTH_AN_ACTOR - len(self._sharing)
        sharers = Counter([*self._sharing.values(), *(slot.lender for slot in self.scheduler.all if slot.actor)])
        for lender, card in self._cards.items():
            while wanted > 0 and sharers[lender] < self.layout.sharers(card.memory):
                wanted, sharers[lender] = wanted - 1, sharers[lender] + 1
                task = asyncio.create_task(self._start_sharer(lender, card))
                self._sharing[task] = lender
                task.add_done_callback(self._sharing.pop)

    async def _start_sharer(self, lender: Slot, card: Card) -> None:
        on_its_node = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(lender.node, soft=False)
        actor = RemoteActor.options(num_cpus=0, scheduling_strategy=on_its_node).remote(1, 0)
        try:
            await asyncio.wait_for(actor.use_gpu.remote(self._device, card.visible), SECONDS_TO_FIRST_BEAT)
            if workers := [slot for slot in self._lent_by(lender) if not slot.actor]:
                self.scheduler.remove(workers[0])
                self.scheduler.add(Slot(actor, lender.node, takes=SHARED_WORK, lender=lender))
                actor = None
        except (TimeoutError, ray.exceptions.RayError):  # the card is full, or takes no further process
            self._cards.pop(lender, None)
        finally:
            _kill(actor)

    def _add(self, slot: Slot, card: Card | None) -> None:
        if card:
            slot.takes = ALL_WORK & ~WorkKind.TASK
            if self.layout.sharers(card.memory):
                self._cards[slot] = card
        self.scheduler.add(slot)
        for _ in range(max(1, self.layout.lent) if card else 0):
            self._add_cpu_worker(slot)

    def _add_cpu_worker(self, lender: Slot) -> None:
        self.scheduler.add(Slot(None, lender.node, takes=WorkKind.TASK, lender=lender))

    def _lent_by(self, lender: Slot) -> list[Slot]:
        return [slot for slot in self.scheduler.all if slot.lender is lender]

    def _started(self, task: asyncio.Task[None]) -> None:
        self._starting.discard(task)
        if task.cancelled():
            return
        if isinstance(error := task.exception(), Exception):
            self.scheduler.refuse_waiting(error)
        elif self.scheduler.backlog():
            self._start_actors()

    def _plan(self) -> ActorLayout:
        layout = plan_layout(runtime.nodes(self._unusable_gpus), self._device, self._actors, fixed=self.embedded)
        if not layout.actors and self._device != "auto" and (self.embedded or self._unusable_gpus):
            reason = next(iter(self._unusable_gpus.values()), None)
            problem = f"torch can use no GPU that Ray counts ({reason})" if reason else "Ray finds no GPU here"
            raise (InputError if self.embedded else ClusterError)(f"{problem}; leave out --device {self._device}")
        return layout

    def _follow_nodes(self) -> None:
        """Plan afresh while no actor runs. After that the actors keep their size, and only their number changes."""
        before = self.layout
        if not self.scheduler.all:
            self.layout = self._plan()
            if str(self.layout) != str(before):
                self.observer.plan("Device", str(self.layout))
        elif not self.embedded:
            rooms = [room for node in runtime.nodes(self._unusable_gpus) if (room := before.room_on(node))]
            self.layout = replace(before, actors=min(sum(rooms), before.most), nodes=max(1, len(rooms)))

    async def _card_of(self, slot: Slot) -> Card | None:
        """Have an actor try its GPU. If that fails, no more actors are given the GPUs of its node."""
        try:
            card: Card = await asyncio.wait_for(slot.actor.use_gpu.remote(self._device), SECONDS_TO_FIRST_BEAT)
        except (TimeoutError, ray.exceptions.RayError) as error:
            cause = error.cause if isinstance(error, ray.exceptions.RayTaskError) else None
            reason = one_line(cause) if cause else "trying it crashed or blocked the worker"
            if slot.node not in self._unusable_gpus and (self._device == "auto" or self.scheduler.all):
                where = "this machine" if self.embedded else f"node {slot.node[:8]}"
                self.observer.warn(f"The run goes on without the GPU of {where}, which torch cannot use ({reason}).")
            self._unusable_gpus[slot.node] = reason
            return None
        if card.note and card.note not in self._notes:
            self._notes.add(card.note)
            self.observer.plan("Device", card.note)
        return card

    async def _start(self) -> None:
        layout, avoided = self.layout, ",".join(self._unusable_gpus)
        options = RemoteActor.options(
            # An embedded Ray has no other tenants, and reserving its cores would stall the caller's other threads.
            num_cpus=0 if self.embedded else layout.cores,
            num_gpus=layout.gpus,
            label_selector={"ray.io/node-id": f"!in({avoided})"} if layout.gpus and avoided else None,
        )
        actor = options.remote(layout.threads, self._resident_bytes)
        node = asyncio.ensure_future(actor.node.remote())
        if self._is_warm:
            actor.warm_up.remote(bool(layout.gpus))  # a GPU would later stand idle for each import
        try:
            if await self._arrives(node, layout):
                slot = Slot(actor, node.result(), layout.threads)
                card = await self._card_of(slot) if layout.gpus else None
                self._follow_nodes()
                if (card or not layout.gpus) and layout == self.layout:
                    self._add(slot, card)
                    self._failed_starts, actor = 0, None
        except ray.exceptions.RayError as error:
            self._failed_starts += 1
            if self._failed_starts >= MOST_FAILED_STARTS and not self.scheduler.all:
                cause = str(error).strip().splitlines()[-1]
                raise ClusterError(f"workers do not start; is this kiteray installed on every node? {cause}") from error
        finally:
            node.cancel()
            _kill(actor)

    async def _arrives(self, node: asyncio.Future[str], layout: ActorLayout) -> bool:
        """Wait for an actor to start, or return False if it is no longer wanted. Raise if none can ever run."""
        stalled = hopeful = time.monotonic()
        warned = False
        while not (await asyncio.wait([node], timeout=2))[0]:
            now = time.monotonic()
            is_spare = len(self.actors) + len(self._starting) > self.layout.actors
            if layout != self.layout or (is_spare and not self.scheduler.backlog()):
                return False
            if self.scheduler.all:
                stalled = hopeful = now
                continue
            has_room = any(map(self.layout.room_on, runtime.nodes(self._unusable_gpus)))
            if has_room or (now - stalled < NODES_ARRIVE_IN_SECONDS and runtime.nodes_are_coming()):
                hopeful = now
            if now - hopeful > AUTOSCALER_ANSWERS_IN_SECONDS:
                needs = "a GPU and a CPU" if self.layout.gpus else f"{self.layout.cores:g} CPU"
                raise ClusterError(f"no node of the cluster has {needs} for a worker, and none is being added")
            if now - stalled > PATIENCE_SECONDS and not warned:
                warned = True
                self.observer.warn(f"Waiting for {'other work to free the cluster' if has_room else 'a new node'}.")
        return True


def _kill(actor: object) -> None:
    if actor is not None and ray.is_initialized():
        ray.kill(actor)
