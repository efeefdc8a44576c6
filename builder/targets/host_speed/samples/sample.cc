// Templates, virtual calls, exceptions and static initialisers, with headers that parse quickly.
#include <cstring>
#include <exception>
#include <typeinfo>

template <class T, int N> struct Ring {
    T items[N] = {};
    int next = 0;
    void push(const T &item) { items[next++ % N] = item; }
};

struct Shape {
    virtual ~Shape() = default;
    virtual double area() const = 0;
};

struct Square : Shape {
    double side = 1.5;
    double area() const override {
        if (side < 0) throw std::exception();
        return side * side;
    }
};

Shape *make_shape() { return new Square; }

double measure(const Shape &shape) {
    static Ring<double, 7> seen;
    try {
        seen.push([&] { return shape.area(); }());
    } catch (const std::exception &error) {
        return std::strlen(error.what()) + std::strlen(typeid(shape).name());
    }
    return dynamic_cast<const Square *>(&shape) ? seen.items[0] : 0;
}
