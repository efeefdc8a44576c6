subroutine damp(x, n)
  integer :: n
  real(8) :: x(n)
  x = sqrt(x) * 2.5d0 + exp(1d0)
end
