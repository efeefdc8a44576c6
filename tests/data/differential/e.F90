#define FACTOR 2.5d0
real(8) function scaled(x)
  real(8) :: x
  scaled = x * FACTOR
end
