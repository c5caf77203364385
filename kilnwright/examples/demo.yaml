name: demo
goal: {make: YBa2Cu3O6.5, purity: 0.95}
precursors: [Y2O3, BaCO3, BaO2, CuO, Cu2O]
conditions: {temperature_c: [600, 950], dwell_h: [2, 12], max_firings: 4}
budget: {experiments: 60}
lab: simulated
