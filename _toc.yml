format: jb-book
root: book/index
parts:
  - caption: Find the fix
    chapters:
      - file: book/symptoms
      - file: book/cheat-sheet
  - caption: What Keras does
    numbered: 1
    chapters:
      - file: book/01-measuring
      - file: book/02-inside-fit
      - file: book/03-train-on-batch
      - file: book/04-train-step
  - caption: What TensorFlow does
    numbered: 1
    chapters:
      - file: book/05-tracing
      - file: book/06-graph-or-eager
      - file: book/07-xla
  - caption: Making training fast
    numbered: 1
    chapters:
      - file: book/08-fit-overhead
      - file: book/09-input-pipelines
      - file: book/10-pinn
  - caption: The course
    chapters:
      - file: docs/student-guide
      - file: docs/instructor-guide
  - caption: Reference
    chapters:
      - glob: docs/*
