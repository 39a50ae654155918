"""Random Lua scripts, within the part of the language that kvserver translates."""

NUMBERS = "0 1 2 3 7 -1 -4 0.5 2.25 1e3 1798896345678 2^53 1e300 math.huge"
STRINGS = r"""'' 'a' '3' '-0' '2.5' '1e2' '0x10' '12\t7' "it's" '10+' 'a\nb'"""
PATTERNS = r"(%d+)%s*(%d*) %d* ^%S* %d+$ (.)(.?) a?%+ ^(%d)%.(%d)$ %S+ .*"
WORDS = ["%d*", "%S+", "(%d+) (%S*)", "%S* (%d+)"]
FORMATS = {"%d": 1, "<%s>": 1, "%.17g %.0f": 2, "%s %d": 2, "%.3f": 1}
# As a rule an expression is of the kind that its place needs, so that most scripts run to the end.
ODD_SHARE = 0.02


class Program:
    def __init__(self, rng):
        self.rng = rng
        self.variables = {"number": [], "string": [], "any": []}
        self.functions = []
        self.count = 0

    def script(self):
        body = self.block(depth=3, size=8, scoped=False)
        shown = [name for names in self.variables.values() for name in names]
        return f"{body}\nreturn {{{', '.join(f'{name} or false' for name in shown)}}}"

    def block(self, depth, size=3, scoped=True):
        saved = {kind: list(names) for kind, names in self.variables.items()}, list(self.functions)
        lines = [self.statement(depth) for _ in range(self.rng.randint(1, size))]
        if scoped:
            self.variables, self.functions = saved
        return "\n".join(lines)

    def statement(self, depth):
        choices = [self.local, self.local, self.assignment, self.write, self.several]
        if depth:
            choices += [self.branch, self.loop, self.function]
        return self.rng.choice(choices)(depth - 1) + ";"

    def declare(self, kind):
        self.count += 1
        self.variables[kind].append(f"x{self.count}")
        return f"x{self.count}"

    def local(self, depth):
        kind = self.rng.choice(list(self.variables))
        value = self.expression(kind)
        return f"local {self.declare(kind)} = {value}"

    def assignment(self, depth):
        targets = [(name, kind) for kind, names in self.variables.items() for name in names]
        chosen = self.rng.sample(targets, min(len(targets), self.rng.randint(1, 2)))
        if not chosen:
            return self.local(depth)
        values = ", ".join(self.expression(kind) for _, kind in chosen)
        return f"{', '.join(name for name, _ in chosen)} = {values}"

    def several(self, depth):
        values = [self.expression("any") for _ in range(self.rng.randint(0, 2))] + [self.multiple()]
        names = [self.declare("any") for _ in range(self.rng.randint(1, 3))]
        return f"local {', '.join(names)} = {', '.join(values)}"

    def write(self, depth):
        value = self.expression(self.rng.choice(["number", "string"]))
        return f"redis.call('RPUSH', 'log', {value})"

    def branch(self, depth):
        return (
            f"if {self.expression('any')} then {self.block(depth)}"
            f" elseif {self.expression('any')} then {self.block(depth)}"
            f" else {self.block(depth)} end"
        )

    def loop(self, depth):
        bounds = self.rng.choice(["1, 3", "#ARGV, 1, -1", "0.1, 0.4, 0.1", "'1', ARGV[1]", "2, 1"])
        counter = self.declare("number")
        body = f"{self.block(depth)} if {self.expression('any')} then break end"
        self.variables["number"].remove(counter)
        return f"for {counter} = {bounds} do {body} end"

    def function(self, depth):
        parameters = [self.declare("any") for _ in range(self.rng.randint(0, 2))]
        body = self.block(depth)
        results = ", ".join(self.expression("any") for _ in range(self.rng.randint(0, 2)))
        for name in parameters:
            self.variables["any"].remove(name)
        self.count += 1
        self.functions.append(f"f{self.count}")
        return f"local function f{self.count}({', '.join(parameters)}) {body} return {results} end"

    def multiple(self):
        rng = self.rng
        if self.functions and rng.random() < 0.6:
            arguments = ", ".join(self.expression("any", 1) for _ in range(rng.randint(0, 3)))
            return f"{rng.choice(self.functions)}({arguments})"
        text = self.expression("string", 1)
        return rng.choice(
            [
                f"string.match({text}, '{rng.choice(PATTERNS.split())}')",
                f"string.gmatch({text}, '{rng.choice(WORDS)}')()",
                "unpack(ARGV, 2)",
            ]
        )

    def expression(self, kind, depth=3):
        rng = self.rng
        if rng.random() < ODD_SHARE:
            kind = "any"
        elif kind == "any" and rng.random() < 0.3:
            kind = rng.choice(["number", "string"])
        if self.variables[kind] and rng.random() < (0.2 if depth else 0.7):
            return rng.choice(self.variables[kind])
        if not depth:
            leaves = {"number": NUMBERS, "string": STRINGS, "any": "nil true false ARGV[9] 0 ''"}
            return f" {rng.choice(leaves[kind].split())}"
        layout, count = rng.choice(list(FORMATS.items()))
        forms = {
            "number": """{n} + {n}|{n} - {n} * {n}|({n} - {n}) * {n}|{n} / 4 - {n}|#{s}|#ARGV|-{n}
                |(#{s} - 2) % 3|ARGV[1] * {n}|math.floor({n})|math.ceil({n})|math.max({n}, {n})
                |math.min({n}, {n})|redis.call('INCR', 'n')|({a} and {n} + #KEYS or {n})
                |{n}|{n}""",
            "string": f"""({{s}} .. {{s}})|({{s}} .. {{n}} .. {{s}})|ARGV[2]|KEYS[1]|{{s}}|{{s}}
                |string.sub({{s}}, #{{s}} - 2)|string.sub({{s}}, -#{{s}}, 2 - #{{s}})
                |string.sub({{s}}, 2, #{{s}})|string.format('{layout}'{", {n}" * count})""",
            "any": """({a} and {a} or {a})|({a} or {a} and {a})|not {a}|({a} == {a})|({a} ~= {n})
                |({a} == {s})|({n} < {n})|({n} >= {n} == {a})|(not {a} == {a})|tonumber({a})|{m}
                |redis.call('GET', 'n')|redis.call('LRANGE', 'log', 0, 1)[{n}]|({{at = {a}}}).at
                |({{{a}, {m}}})[2]|ARGV[{n}]""",
        }
        return rng.choice(forms[kind].split("|")).strip().format_map(_Operands(self, depth - 1))


class _Operands:
    def __init__(self, program, depth):
        self.program, self.depth = program, depth

    def __getitem__(self, letter):
        if letter == "m":
            return self.program.multiple()
        kind = {"n": "number", "s": "string", "a": "any"}[letter]
        return f" {self.program.expression(kind, self.depth)}"
