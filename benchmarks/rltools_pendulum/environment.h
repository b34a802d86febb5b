// Gives RLtools' Python package its own C++ Pendulum. It looks for this file and this alias by name.
#pragma once

#include <rl_tools/rl/environments/pendulum/operations_cpu.h>

namespace environments = rl_tools::rl::environments;

template <typename Float, typename Index>
using ENVIRONMENT_FACTORY = environments::Pendulum<environments::pendulum::Specification<Float, Index>>;
