"""Demangling, and the parts of a name."""

import pytest

from gdb_torch.linking import messages
from gdb_torch.linking.names import Name


@pytest.mark.parametrize(
    ("symbol", "qualified", "parameters"),
    [
        ("plain", "plain", ""),
        ("_Znot_mangled", "_Znot_mangled", ""),
        ("_ZN3c104cuda9SetDeviceEi", "c10::cuda::SetDevice", "(int)"),
        (
            "_ZN3c104cuda20CUDACachingAllocator9allocatorE",
            "c10::cuda::CUDACachingAllocator::allocator",
            "",
        ),
        ("_ZNK2at10TensorBase8data_ptrIxEEPT_v", "at::TensorBase::data_ptr", "() const"),
        ("_ZN3ops5ScaleIfE3runEPFviE", "ops::Scale::run", "(void (*)(int))"),
        ("_ZN3c10lsERSoRKNS_6DeviceE", "c10::operator<<", "(std::ostream&, c10::Device const&)"),
        ("_ZN3c10lsIiEERSoS1_T_", "c10::operator<<", "(std::ostream&, int)"),
        ("_ZNK3BoxclEi", "Box::operator()", "(int) const"),
        ("_ZN3BoxD1Ev", "Box::~Box", "()"),
        ("_ZTVN5torch8autograd4NodeE", "torch::autograd::Node", ""),
        ("_ZN12_GLOBAL__N_14stepEi", "step", "(int)"),
        ("_Z4nameB5cxx11v", "name", "()"),
    ],
)
def test_the_parts_of_a_name(symbol, qualified, parameters):
    name = Name(symbol)
    assert (name.qualified, name.parameters) == (qualified, parameters)


def test_both_abis_read_alike():
    old = Name("_Z4joinRKSt6vectorISsSaISsEE")
    new = Name("_Z4joinRKSt6vectorINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEESaIS5_EE")
    assert old.text == new.text == "join(std::vector<std::string> const&)"
    assert (old.has_new_abi, new.has_new_abi) == (False, True)


@pytest.mark.parametrize(
    "message", ["division by zero", "operator a::b failed", "x" * 100_000], ids=len
)
def test_other_errors_are_not_taken_for_a_failed_import(message):
    assert messages.recognise(message) is None
