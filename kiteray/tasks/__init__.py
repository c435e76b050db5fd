"""The kinds of task. To add one, make a folder with a subclass of `Task` and list its instance here."""

from kiteray.tasks.base import Task
from kiteray.tasks.classification.task import CLASSIFICATION
from kiteray.tasks.detection.task import DETECTION
from kiteray.tasks.multi_label.task import MULTI_LABEL
from kiteray.tasks.regression.task import REGRESSION
from kiteray.tasks.segmentation.task import SEGMENTATION

TASKS: dict[str, Task] = {
    task.name: task for task in (CLASSIFICATION, MULTI_LABEL, REGRESSION, SEGMENTATION, DETECTION)
}
METRICS = {metric.name: metric for task in TASKS.values() for metric in task.metrics}
