// Each of PyTorch's operators switches to its tensors' device, through a guard for that kind.
#include <c10/core/impl/FakeGuardImpl.h>

static c10::impl::DeviceGuardImplRegistrar guard(c10::kCUDA, new c10::impl::FakeGuardImpl<c10::kCUDA>());
