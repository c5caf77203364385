# Ni and Mn scatter X-rays alike, so this ends as "made, ordering undetermined".
name: high-voltage-spinel
goal: {make: LiNi0.5Mn1.5O4, purity: 0.93}
precursors: [Li2CO3, NiO, MnO2, MnCO3]
conditions: {temperature_c: [600, 1000], dwell_h: [4, 24], atmosphere: [air, oxygen]}
first_try:
  precursors: [Li2CO3, NiO, MnO2]
  excess: 0.02
  firings:
    - {temperature_c: 600, dwell_h: 6}
    - {temperature_c: 850, dwell_h: 12, cool_c_per_min: 1, pellet: true}
budget: {experiments: 40}
lab: simulated
