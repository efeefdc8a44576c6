#include <cstring>
#include <exception>
#include <typeinfo>

template <class T> struct Scaled {
    virtual ~Scaled() {}
    virtual T times(T value) const { return value * T(6.25); }
};

Scaled<double> global;

double measure(const Scaled<float> &other, const char *name) {
    static Scaled<long long> local;
    char copy[32];
    std::strncpy(copy, name, sizeof copy - 1);
    if (!*copy) throw std::exception();
    return global.times(1e-3) + other.times(copy[3]) + local.times(std::strlen(typeid(other).name()));
}
