"""The kinds of task. To add one, write a module with a subclass of `Task` and list its instance here."""

from kiteray.tasks.base import Task
from kiteray.tasks.classification import CLASSIFICATION
from kiteray.tasks.detection import DETECTION
from kiteray.tasks.multi_label import MULTI_LABEL
from kiteray.tasks.regression import REGRESSION
from kiteray.tasks.segmentation import SEGMENTATION

TASKS: dict[str, Task] = {
    task.name: task for task in (CLASSIFICATION, MULTI_LABEL, REGRESSION, SEGMENTATION, DETECTION)
}
METRICS = {metric.name: metric for task in TASKS.values() for metric in task.metrics}
