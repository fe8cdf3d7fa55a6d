"""A draining tank, standing in for a Modelica or Simulink model. Build it with: pythonfmu build -f tank.py"""

from math import sqrt

from pythonfmu import Fmi2Causality, Fmi2Slave, Fmi2Variability, Real

PARAMETER = {"causality": Fmi2Causality.parameter, "variability": Fmi2Variability.fixed}


class Tank(Fmi2Slave):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.area = 2.0
        self.start_level = 1.0
        self.inflow = 0.0
        self.level = 0.0
        self.register_variable(Real("area", **PARAMETER))
        self.register_variable(Real("start_level", **PARAMETER))
        self.register_variable(Real("inflow", causality=Fmi2Causality.input))
        self.register_variable(Real("level", causality=Fmi2Causality.output))

    def exit_initialization_mode(self):
        self.level = self.start_level

    def do_step(self, current_time, step_size):
        outflow = 0.2 * sqrt(self.level)
        self.level = max(0.0, self.level + step_size * (self.inflow - outflow) / self.area)
        return True
