def test_stand_ins_without_the_changed_code(beyond_the_cpu):
    pass
