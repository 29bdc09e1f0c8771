def test_code_that_only_a_chip_gets_to(beyond_the_cpu):
    assert not beyond_the_cpu.is_stand_in
    from mylib import late

    assert late.LIMIT
