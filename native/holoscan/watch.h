#pragma once

namespace holopool::gxf {

// Whether the operator behind a GXFWrapper chooses its receivers as it runs. Holoscan then
// delivers its messages inside the tick.
bool has_dynamic_flows(const void* wrapper);

}  // namespace holopool::gxf
