// Holds arrays and then crashes. It needs none of torch's headers, which compile slowly.
namespace c10 {
template <typename T>
struct ArrayRef {
  const T* Data;
  unsigned long Length;
};
}  // namespace c10

float finite[] = {1, 2, 3, 4, 5, 9};
float with_nan[] = {1, __builtin_nanf("")};
float with_inf[] = {1, __builtin_inff()};

int crash(c10::ArrayRef<long> sizes, volatile int* nowhere) { return *nowhere + sizes.Length; }

int main() {
  const long sizes[] = {2, 3, 5};
  return crash({sizes, 3}, nullptr);
}
