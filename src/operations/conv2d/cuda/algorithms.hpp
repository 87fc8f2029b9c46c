// The templates that only convolutions have. Each adds its plans, if it suits the layer.
#pragma once

#include "src/targets/gpu/template_plan.hpp"

namespace shapejit::conv2d {

void add_few_channels_plans(const gpu::SharedProduct& product, Plans& plans);
void add_channelwise_plans(const gpu::SharedProduct& product, Plans& plans);
void add_planar_plans(const gpu::SharedProduct& product, Plans& plans);

/// Those of every template, for a convolution of images or of volumes.
void add_plans(const gpu::SharedProduct& product, Plans& plans);

}  // namespace shapejit::conv2d
