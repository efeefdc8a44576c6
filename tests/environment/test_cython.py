"""C that is generated again means what the old C meant."""

PYX = "half = 5 / 2\ndef rest(int a, int b): return a % b\n"
GENERATE = """
    run('python -m cython {directives} demo.pyx')
    files['demo.txt'] = open('demo.c').read()
"""


def test_the_old_c_gives_the_language_level_and_other_directives_are_refused(cli, publish, mirror):
    mirror("cython==0.29.37")
    cli.write_config("recipes/demo.toml", 'cythonize = ["demo.c"]\nbuild-requires = ["cython"]')
    for version, directives in (("1", "-3"), ("2", "-2 -X cdivision=True")):
        build = GENERATE.format(directives=directives)
        publish("maker", version, build=build, build_requires=["cython"], files={"demo.pyx": PYX})
        files = {"demo.pyx": PYX, "demo.c": cli.run(f"maker=={version}").member("demo.txt")}
        publish("demo", version, build="files = compile_extension('demo')", files=files)

    test = "python -c 'import demo; assert demo.half == 2.5'"
    assert cli.run("demo==1", "--strict", "--test-command", test).status == 0
    assert "the division of C numbers" in cli.run("demo==2").record["failure"]["message"]
