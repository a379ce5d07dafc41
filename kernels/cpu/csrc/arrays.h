// Tensors as the kernels receive them. Each is checked before a kernel gets its address.
#pragma once

#include <nanobind/ndarray.h>

#include <algorithm>
#include <stdexcept>
#include <string>

#include "simd.h"

namespace paribus {

namespace nb = nanobind;
using Array = nb::ndarray<nb::c_contig, nb::device::cpu>;

inline void require(bool holds, const char* name, const char* fault) {
    if (!holds) throw std::invalid_argument(std::string(name) + " " + fault);
}

template <class T>
bool holds(const Array& array) {
    if constexpr (std::is_same_v<T, bf16>) {
        return array.dtype() == nb::dlpack::dtype{uint8_t(nb::dlpack::dtype_code::Bfloat), 16, 1};
    } else {
        return array.dtype() == nb::dtype<T>();
    }
}

inline int64_t extent(const Array& array, const char* name, size_t axis) {
    require(axis < array.ndim() && array.shape(axis) > 0, name, "is empty or has too few dimensions");
    return array.shape(axis);
}

template <class T>
T* data(const Array& array, const char* name, std::initializer_list<int64_t> shape) {
    require(holds<T>(array), name, "has the wrong dtype");
    require(std::equal(shape.begin(), shape.end(), array.shape_ptr(), array.shape_ptr() + array.ndim()), name,
            "has the wrong shape");
    return static_cast<T*>(array.data());
}

inline const int32_t* indices(const Array& array, const char* name, int64_t count, int64_t limit, int32_t least = 0) {
    const int32_t* ids = data<int32_t>(array, name, {count});
    require(std::all_of(ids, ids + count, [=](int32_t id) { return least <= id && id < limit; }), name,
            "has an index out of range");
    return ids;
}

// Calls body(T{}) with the array's element type, and lets other Python threads run meanwhile.
template <class Body>
void dispatch(const Array& array, Body body) {
    nb::gil_scoped_release released;
    holds<bf16>(array) ? body(bf16{}) : body(float{});
}

}  // namespace paribus
