from instnorm_core.kernels.compiler import announcing, inline, kernel


def test_a_kernel_with_nowhere_to_cache_still_compiles_and_says_so():
    scope = {"__name__": "somewhere"}
    exec("def _twice(x): return 2 * x\ndef _four_times(x): return _twice(_twice(x))", scope)
    scope["_twice"] = inline(scope["_twice"])
    names = []
    with announcing(names.append):
        assert kernel(scope["_four_times"])(3) == 12
    assert names == ["four_times"]
