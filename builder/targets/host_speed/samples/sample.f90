! Touches constant folding, array code, complex numbers and the run-time library.
module sample
  implicit none
  real(8), parameter :: table(3) = [exp(1d0) / 3, sin(0.1d0), 1d-300]
  type packet
    integer(8) :: total = 2_8**40
    character(19) :: name
  end type
contains
  subroutine work(count, matrix, value, item)
    integer, intent(in) :: count
    real(8), intent(inout) :: matrix(count, count)
    complex(8), intent(inout) :: value
    type(packet), intent(out) :: item
    real(8) :: row(count), fixed(64)
    fixed = table(mod(count, 3) + 1)
    row = matmul(matrix, matrix(:, 1)) * sum(fixed)
    matrix(1, :) = row ** 1.5d0
    value = sqrt(value) / cmplx(row(1), fixed(count), 8)
    write (item%name, "(i0, f8.3)") item%total / count, fixed
  end subroutine
end module
