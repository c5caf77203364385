# An easy one: the spinel is the only compound between its two oxides.
name: zinc-aluminate
goal: {make: ZnAl2O4, purity: 0.95}
precursors: [ZnO, ZnCO3, Al2O3, Al(OH)3]
conditions: {temperature_c: [700, 1300]}
budget: {experiments: 20}
lab: simulated
