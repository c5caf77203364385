# Real past experiments: Szymanski et al., Nat. Commun. 14, 6956 (2023). Ten of the 188 are pure.
# The table is not part of this repository; point `recorded` at your copy.
name: ybco-recorded
goal: {make: YBa2Cu3O6.5, purity: 0.95, routes: 10}
budget: {experiments: 188}
lab: {recorded: ../../shared/data/arrows3/ybco_experiments.csv}
