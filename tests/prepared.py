"""Requests as they stand before any model runs."""

import kiteray
from kiteray.pipeline.image_readers import ImageReader
from kiteray.pipeline.request import draw_request, open_inputs
from kiteray.settings import SETTINGS_BY_COMMAND


def request_for(command, target, models, **settings):
    inputs = open_inputs(target, models, SETTINGS_BY_COMMAND[command].of(settings))
    return draw_request(inputs, kiteray.Observer(), ImageReader())
