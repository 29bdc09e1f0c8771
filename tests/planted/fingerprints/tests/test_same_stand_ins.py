def test_stand_ins_without_the_changed_code(beyond_the_cpu):
    assert not beyond_the_cpu.is_stand_in
