"""The service's Prometheus metrics, which Ray exports with its own as ray_kiteray_*."""

from ray.util.metrics import Counter, Gauge, Histogram


class ServiceMetrics:
    """Counts of runs and images, the queue's length and the runs' durations."""

    def __init__(self) -> None:
        self.runs = Counter("kiteray_runs", "Runs that ended, by status.", ("status",))
        self.queued = Gauge("kiteray_queued_runs", "Runs that are waiting.")
        self.images = Counter("kiteray_images_forwarded", "Images passed through a network, twins included.")
        self.seconds = Histogram("kiteray_run_seconds", "How long finished runs took.", [1, 10, 60, 300, 1800, 7200])
