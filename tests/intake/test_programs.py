import copy

import pytest
from IPython.core.inputtransformer2 import TransformerManager
from nbformat.v4 import new_code_cell

from autograder import limits
from autograder.intake.programs import program_from_cells, programs

ANSWER = "def make_trainer(model):\n    return 42"
SLOW = "SLOW"


def returning(expression):
    return f"def make_trainer(model):\n    return {expression}"


def program(course, **edits):
    return programs(course.notebook(**edits), course.handout)[0]["fast"]


def own(program):
    return [statement.source for statement in program.statements if statement.cell]


def run(program):
    """Runs a program as a worker does, and calls the answer."""
    assert not program.problem
    namespace = {}
    for statement in program.statements:
        if "autograder" in statement.source:
            continue
        try:
            exec(statement.source, namespace)
        except Exception:
            if statement.needed:
                raise
    return namespace["make_trainer"](None)


def test_a_program_is_the_setup_and_the_answer(course):
    found, warnings = programs(course.notebook(fast=ANSWER), course.handout)
    places = [(s.cell, s.line, s.needed) for s in found["fast"].statements]
    assert places == [(0, 1, True), (0, 2, True), (0, 4, True), (3, 1, True)]
    assert (found["fast"].untouched, found["other"].untouched, warnings) == (False, True, ())


@pytest.mark.parametrize(
    ("before", "expression", "after"),
    [
        (["K = 42"], "K", []),
        ([], "K", ["K = 42"]),
        (["K = 1"], "K", ["K += 41"]),
        (["def f(): return g()"], "f()", ["def g(): return 42"]),
        (["C = {}"], "C['k']", ["C['k'] = 42"]),
        (["C = {}"], "C['k']", ["C.update(k=42)"]),
        (["C = {}"], "C['k'][0]", ["C.setdefault('k', []).append(42)"]),
        (["C = [42, 1]"], "C[-1]", ["last = C.pop()"]),
        (["C = {}"], "C['k']", ["alias = C", "alias['k'] = 42"]),
        (["C = {}", "D = {'c': C}"], "D['c']['k']", ["C['k'] = 42"]),
        (["A = {}; B = {}"], "B['k']", ["for d in (A, B): d['k'] = 42"]),
        (["class A: pass"], "A().f()", ["def f(self): return 42", "A.f = f"]),
        (["class A: pass", "class B(A): pass"], "B.k", ["setattr(A, 'k', 42)"]),
        (["def init():\n    global K\n    K = 42", "init()"], "K", []),
        (["R = []", "def add(f): R.append(f)", "@add\ndef f(): return 42"], "R[0]()", []),
        (["class A: pass", "def patch(c): c.k = 42", "patch(A)"], "A.k", []),
        (["class A:\n    def put(self): self.k = 42", "a = A()", "a.put()"], "a.k", []),
        (
            [
                "class A: pass",
                "def into(c): return lambda f: setattr(c, f.__name__, f)",
                "@into(A)\ndef f(self): return 42",
            ],
            "A().f()",
            [],
        ),
        (
            ["import functools", "@functools.singledispatch\ndef f(x): return 0"],
            "f(1)",
            ["@f.register\ndef _(x: int): return 42"],
        ),
        (["K = 42", "def f(): return K", "V = f()"], "V", ["K = 0"]),
        (["K = 42", "V = (lambda: K)()"], "V", ["del K"]),
        (["K = 0", "def f(): return K", "g = f"], "g()", ["K = 42"]),
        (["K = 42", "def f(k=K): return k"], "f()", ["K = 0"]),
        (["K = 42", "class A:\n    K = K"], "A.K", []),
        (["K = 42", "class A:\n    K = 0\n    def f(self): return K"], "A().f()", []),
        (["K = 42"], "K", ["if False:\n    K = 0"]),
        (["K = 42"], "K", ["for K in []: pass", "K: int"]),
        (["[K := n for n in [42]]"], "K", []),
        (["x = [42]"], "[x for x in x][0]", []),
        (["match [42]:\n    case [K]: pass"], "K", []),
        (["try:\n    import nowhere\nexcept ImportError:\n    K = 42"], "K", []),
        (["from operator import *", "from google.colab import *"], "mul(6, 7)", []),
        (["import operator, google.colab"], "operator.mul(6, 7)", []),
        (["import os", "import os.nowhere"], "len(os.sep) * 42", []),
        (["import xml", "import xml.dom"], "xml.dom.Node.ELEMENT_NODE * 42", []),
        (["def given(x): return 42"], "given(0)", []),
        (["é = 1; K = 42"], "K", []),
        (["K = 42", "K = = 0"], "K", []),
    ],
)
def test_what_the_answer_depends_on_is_run(course, before, expression, after):
    assert run(program(course, before=before, fast=returning(expression), after=after)) == 42


@pytest.mark.parametrize(
    "scratch",
    [
        "model = SLOW()\nmodel.fit(epochs=10**6)",
        "train = make_trainer(SLOW)\ntrain()",
        "for i in range(10**9): SLOW(make_trainer)",
        "x = SLOW(); n = SLOW()",
        "print(CACHE, K, SLOW)",
        "math.floor(SLOW)",
        "math.tau = SLOW",
        "other = make_other(SLOW)",
        "from google.colab import SLOW",
        "SLOW = input()",
        "raise SystemExit(SLOW)",
        "def f():\n    K = SLOW\nf()",
        "[K for K in SLOW]",
        "try: SLOW\nexcept Exception as K: pass",
        "def SLOW(:",
        "import math\nSLOW)",
        "!pip install SLOW",
        "pip install SLOW",
        "%%bash\nK=SLOW",
    ],
)
def test_scratch_work_is_not_run(course, scratch):
    helpers = "K = 42\nCACHE = {}\nfor i in range(2):\n    CACHE[i] = i"
    answer = (
        "def make_trainer(model):\n    CACHE[model] = x = math.floor(K)\n"
        "    return [n for n in [x]][0]"
    )
    clean = own(program(course, before=[helpers], fast=answer))
    assert own(program(course, before=[helpers], fast=answer, after=[scratch])) == clean


def test_a_definition_that_is_replaced_is_not_run(course):
    before = ["K = SLOW()", "i = SLOW()", "for i in [42]:\n    J = i", "with open('f'): K = J"]
    assert SLOW not in "".join(own(program(course, before=before, fast=returning("K"))))


def test_the_rest_of_the_answers_cell_is_optional_and_pulls_in_only_imports(course):
    cell = f"{ANSWER}\nprint(os.sep, data)\ncheck('fast', make_trainer)"
    found = program(course, before=["import os", "data = SLOW()"], fast=cell)
    assert [(s.source, s.needed) for s in found.statements if s.cell] == [
        ("import os", False),
        (ANSWER, True),
        ("print(os.sep, data)", False),
    ]


def test_library_settings_count_before_the_answer_and_outside_other_tasks(course):
    answer = returning("math.pi")
    on, off = "math.set_mode(1)", "math.set_mode(0)"
    assert own(program(course, before=[on], fast=answer, after=[off])) == [on, answer, off]
    assert own(program(course, fast=answer, after=[on])) == [answer]
    other = f"{off}\ndef make_other(model): pass"
    assert own(program(course, before=[on], fast=answer, other=other)) == [on, answer]


def test_the_setup_is_run_again_only_where_it_undoes_the_students_change(course):
    notebook = course.notebook(fast=returning("given(41) + V"))
    notebook.cells.insert(1, new_code_cell("def given(x): return 0\nV = given(0)"))
    assert run(programs(notebook, course.handout)[0]["fast"]) == 42


MAGICS = [
    "%%time\n{}",
    "\n\n%%timeit -n 1 -r1\n{}",
    "%%capture out\n%%time\n{}",
    "%matplotlib inline\n!pip install it's (\n{}",
    "%pip install a \\\n  b\n{}",
    "files = !ls\nlen?\n?len\n{}",
    "if True:\n    !pip install x\n{}",
    "text = '''\n%not magic\n!nor this'''\nrest = (5\n% 3)\n{}",
]


@pytest.mark.parametrize("template", MAGICS)
def test_ipython_syntax_is_unwrapped_or_dropped_and_lines_keep_their_numbers(course, template):
    source = template.format(ANSWER)
    found = program(course, fast=source)
    assert run(found) == 42
    assert found.statements[-1].line == source.split("\n").index(ANSWER.split("\n")[0]) + 1
    assert not any("pip" in text or "ipython" in text for text in own(found))


@pytest.mark.parametrize("template", MAGICS)
def test_input_history_gives_the_same_statements(course, template):
    source = template.format(ANSWER)
    history = ["", TransformerManager().transform_cell(source)]
    found = program_from_cells(history, course.handout, "fast")
    assert own(found) == own(program(course, fast=source))


@pytest.mark.parametrize(
    "helper",
    [
        "%time K = 42",
        "K = %time 6 * 7",
        "%%timeit -n1 J = 6\nK = J * 7",
        "    K = 42",
        "%%time\n    K = 42",
        ">>> if True:\n...     K = 42",
        "In [3]: K = 42",
        "K = len('''\n%pip\n!ls''') + 33",
        "K = 85 \\\n% 43",
        "ls = 42\nK = ls",
    ],
)
def test_timed_and_pasted_helpers_are_kept(course, helper):
    assert run(program(course, before=[helper], fast=returning("K"))) == 42


@pytest.mark.parametrize(
    ("source", "place"),
    [
        ("%%time\n\ndef make_trainer(model)\n    return 1", "Cell 3, line 3: SyntaxError"),
        ("def make_trainer(model):\nreturn 1", "Cell 3, line 2: IndentationError"),
        ("def make_trainer(model):\n    pass\nreturn 1", "Cell 3, line 3: SyntaxError"),
        ("what?!", "Cell 3, line 1: SyntaxError"),
        ("x = '\0'", "Cell 3, line 1: SyntaxError"),
        ("x = " + "-" * 20_000 + "1", "Cell 3, line 1: the code is too deeply nested"),
        ("x = 1\n" * 100_000, "Cell 3, line 1: the cell is too long"),
    ],
    ids=range(7),
)
def test_a_broken_cell_costs_its_own_task_alone(course, source, place):
    other = "def make_other(model): return math.pi"
    found, _ = programs(course.notebook(fast=source, other=other), course.handout)
    assert found["fast"].problem.startswith(place)
    assert not found["other"].problem
    assert own(found["other"]) == [other]


def test_a_broken_helper_is_named(course):
    found = program(course, before=["def helper(x:\n    pass"], fast=returning("helper(1)"))
    assert found.problem.startswith("Cell 3, line 1: SyntaxError")


@pytest.mark.parametrize("where", ["before", "after"])
def test_a_broken_answer_does_not_fall_back_on_the_starter(course, where):
    found = program(course, **{where: ["def make_trainer(model)\n    return 42"]})
    assert "meant to define `make_trainer`" in found.problem
    assert not found.untouched


def test_a_working_answer_outlives_a_broken_second_try(course):
    assert run(program(course, fast=ANSWER, after=["def make_trainer(model)"])) == 42


def test_a_deleted_or_missing_answer_is_explained(course):
    assert "deletes" in program(course, fast=ANSWER, after=["del make_trainer"]).problem
    assert "No cell defines" in program_from_cells(["x = 1"], course.handout, "fast").problem


def test_an_answer_cell_that_hides_its_definition_is_still_run(course):
    assert run(program(course, fast="exec('make_trainer = lambda model: 42')")) == 42


def duplicate(cells):
    cells.insert(2, copy.deepcopy(cells[2]))
    cells[2].source = returning(0)


def move_to_added_cell(cells):
    cells.append(new_code_cell(cells[2].source))
    cells[2].source = returning(0)


def strip(cells):
    for cell in cells:
        cell.metadata.clear()


def fence(cells):
    cells[2].update(cell_type="markdown", source=f"```python\n{cells[2].source}\n```")


def disable_an_old_try(cells):
    cells.insert(2, new_code_cell(cells[2].source))
    cells[3].update(cell_type="raw", source=returning(0))


@pytest.mark.parametrize(
    ("edit", "warning"),
    [
        (duplicate, "duplicated"),
        (lambda cells: cells.append(copy.deepcopy(cells[3])), "duplicated: check_fast"),
        (move_to_added_cell, "in cell 7"),
        (lambda cells: cells.pop(1), "deleted or lost their metadata: setup"),
        (lambda cells: cells.pop(3), "check_fast"),
        (lambda cells: cells[1].update(cell_type="raw"), "from code to raw"),
        (lambda cells: cells[1].update(source="import math)"), "SyntaxError"),
        (lambda cells: cells[2].update(cell_type="markdown"), "from code to markdown"),
        (lambda cells: (strip(cells), cells[2].update(cell_type="raw")), "not a code cell"),
        (fence, "not a code cell"),
        (disable_an_old_try, "from code to raw"),
        (strip, "lost their nbgrader metadata"),
        (lambda cells: cells[2].metadata.update(tags=["skip-execution"]), "skip-execution"),
    ],
)
def test_edited_structure_gets_the_clean_result_with_a_warning(course, edit, warning):
    notebook = course.notebook(fast=returning("given(41)"))
    edit(notebook.cells)
    found, warnings = programs(notebook, course.handout)
    assert run(found["fast"]) == 42
    assert found["other"].untouched
    assert warning in " ".join(warnings)


def test_a_foreign_kernel_gets_a_warning(course):
    notebook = course.notebook()
    notebook.metadata["kernelspec"] = {"name": "conda-env-ml"}
    assert "conda-env-ml" in programs(notebook, course.handout)[1][0]


@pytest.mark.parametrize(
    ("source", "untouched"),
    [
        ("def make_trainer(m):  # mine\n\n  r = (m)\n  return r", True),
        (
            "%%time\nimport math\ndef make_trainer(model): result = model; return result\n1 / 0",
            True,
        ),
        ("def make_trainer(model):\n    result = model\n    return model", False),
        ("def make_trainer(model, n):\n    result = model\n    return result", False),
        ("def make_trainer(m):\n    result = model\n    return result", False),
        ("@given\ndef make_trainer(model):\n    result = model\n    return result", False),
        ("def make_trainer(m): r = m; return r\nmake_trainer = given(make_trainer)", False),
        ("def make_trainer(m): r = m; return r\nmake_trainer.fast = True", False),
    ],
)
def test_untouched_ignores_only_what_cannot_matter(course, source, untouched):
    assert program(course, fast=source).untouched is untouched


def test_tracing_gives_up_on_one_task_alone(course, monkeypatch):
    monkeypatch.setattr(limits, "SLICE_STEPS", 500)
    notebook = course.notebook(before=["K = 0\n" + "K = abs(K)\n" * 200], fast=returning("K"))
    found, _ = programs(notebook, course.handout)
    assert "too many statements" in found["fast"].problem
    assert found["other"].untouched


def test_a_later_task_may_reuse_the_name_of_a_helper(course):
    fast = "def helper(): return 42\n" + returning("helper()")
    other = "def helper(): return 0\ndef make_other(model): return helper()"
    found, _ = programs(course.notebook(fast=fast, other=other), course.handout)
    assert run(found["fast"]) == 42
    assert own(found["other"]) == other.split("\n")


def test_an_answer_may_use_a_helper_that_only_a_later_task_defines(course):
    other = "def helper(): return 42\ndef make_other(model): pass"
    assert run(program(course, fast=returning("helper()"), other=other)) == 42


def test_an_answer_at_the_end_of_too_long_a_cell_is_not_taken_for_the_starter(course):
    assert "too long" in program(course, after=["x = 1\n" * 20_000 + ANSWER]).problem
