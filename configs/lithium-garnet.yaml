# Cubic garnet, not tetragonal. The agent has to find the excess of lithium and the fast cooling.
name: lithium-garnet
goal: {make: Li7La3Zr2O12, purity: 0.95, space_group: 230, cell: {a: [12.8, 13.3]}}
precursors: [Li2CO3, La2O3, ZrO2]
conditions: {temperature_c: [800, 1250], dwell_h: [4, 24], excess: [0, 0.3], max_firings: 4}
budget: {experiments: 80}
lab: simulated
