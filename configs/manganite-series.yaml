# A doped series. Each member's pattern comes from LaMnO3, and series.html plots the cell against x.
name: manganite-series
goal: {make: La1-xSrxMnO3, x: [0.1, 0.15, 0.2, 0.25, 0.3], purity: 0.95}
precursors: [La2O3, SrCO3, MnO2, MnCO3]
conditions: {temperature_c: [800, 1400], dwell_h: [4, 24]}
budget: {experiments: 100}
lab: simulated
