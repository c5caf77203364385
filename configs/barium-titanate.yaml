# Ba2TiO4 and BaTi2O5 form first and trap the obvious single firing. It takes regrinding, or heat.
name: barium-titanate
goal: {make: BaTiO3, purity: 0.95}
precursors: [BaCO3, BaO2, TiO2]
conditions: {temperature_c: [600, 1100], dwell_h: [2, 12]}
budget: {experiments: 40}
lab: simulated
