site_name: Rushlight
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
hooks: [docs/reference.py]
exclude_docs: "*.py"
nav:
  - index.md
  - tutorial.md
  - Arrays: [arrays.md, maths.md, laziness.md, differentiation.md, compile.md, inspecting.md]
  - Learning: [nn.md, optim.md, data.md, training.md, files.md, models.md, precision.md, language.md, pytorch.md]
  - Facts: [porting.md, numerics.md, conformance.md, performance.md, platforms.md, cuda.md, webgpu.md]
  - reference.md
  - architecture.md
