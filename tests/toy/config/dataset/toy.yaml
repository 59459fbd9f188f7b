_target_: tests.toy.recipe.LineData
examples: 50
features: 4
