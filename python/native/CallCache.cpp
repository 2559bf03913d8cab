//===- CallCache.cpp - An operator's calls, ready to repeat ---------------===//

#include "CallCache.h"

#include "kernelgen/Support/Error.h"

#include <cstring>

namespace kernelgen::python {

/// A call's arguments, and a key that holds all of them but the arrays'
/// addresses.
class CallCache::Arguments {
public:
  Arguments(const CallCache &cache, const nb::tuple &args,
            const nb::dict &kwargs)
      : cache(cache) {
    for (nb::handle value : args)
      add(value);
    for (auto [name, value] : kwargs) {
      appendText(Kind::Keyword, name);
      add(value);
    }
  }

  /// None for a call that is too long, or has an argument of another kind.
  std::optional<std::string_view> key() const {
    return hasKey ? std::optional(std::string_view(text.data(), length))
                  : std::nullopt;
  }
  nb::handle object(size_t index) const { return objects.at(index); }
  DeviceAddress address(size_t index) const { return addresses.at(index); }

private:
  enum class Kind : char { Constant, Integer, Number, Text, Keyword, Array };

  void add(nb::handle value) {
    hasKey &= count < objects.size();
    if (!hasKey)
      return;
    nb::handle type = value.type();
    if (std::ranges::any_of(cache.arrayTypes,
                            [&](nb::handle each) { return type.is(each); })) {
      appendArray(value);
    } else if (value.is_none() || PyBool_Check(value.ptr()) ||
               type.is(cache.dtype)) {
      append(Kind::Constant, value.ptr());
    } else if (PyLong_CheckExact(value.ptr())) {
      int overflow = 0;
      append(Kind::Integer,
             PyLong_AsLongLongAndOverflow(value.ptr(), &overflow));
      hasKey &= overflow == 0;
    } else if (PyFloat_CheckExact(value.ptr())) {
      append(Kind::Number, PyFloat_AsDouble(value.ptr()));
    } else if (PyUnicode_CheckExact(value.ptr())) {
      appendText(Kind::Text, value);
    } else {
      hasKey = false;
    }
    objects[count++] = value.ptr();
  }

  void appendArray(nb::handle value) {
    nb::dlpack::dltensor view;
    if (cache.view(value.ptr(), &view) != 0 || (view.ndim && !view.strides))
      return giveUp();
    addresses[count] = addressOf(view);
    // A plan may depend on how its tensors are aligned.
    append(Kind::Array, static_cast<char>(addresses[count] % maxAlignment),
           view.device, view.dtype, view.ndim);
    for (int axis = 0; axis < view.ndim; ++axis)
      append(view.shape[axis], view.strides[axis]);
  }

  void appendText(Kind kind, nb::handle value) {
    Py_ssize_t bytes = 0;
    const char *start = PyUnicode_AsUTF8AndSize(value.ptr(), &bytes);
    if (!start)
      return giveUp();
    append(kind, bytes);
    appendBytes(start, bytes);
  }

  template <typename... Values>
  void append(Values... values) {
    // NOLINTNEXTLINE(bugprone-sizeof-expression)
    (appendBytes(static_cast<const void *>(&values), sizeof values), ...);
  }

  void appendBytes(const void *start, size_t bytes) {
    hasKey &= bytes <= text.size() - length;
    if (!hasKey)
      return;
    std::memcpy(text.data() + length, start, bytes);
    length += bytes;
  }

  /// Python's own checks will say what is wrong.
  void giveUp() {
    PyErr_Clear();
    hasKey = false;
  }

  const CallCache &cache;
  bool hasKey = true;
  size_t count = 0, length = 0;
  std::array<PyObject *, 2 * maxTensors> objects;
  std::array<DeviceAddress, 2 * maxTensors> addresses;
  std::array<char, 8192> text;
};

struct CallCache::Call {
  struct Input {
    size_t tensor = 0, argument = 0;
  };
  struct Result {
    std::optional<size_t> tensor;
    nb::callable make;
  };

  nb::object owner;
  const BoundLaunch &launch;
  std::vector<Input> plain, packed;
  std::vector<Result> results;
  std::vector<size_t> updated;
};

CallCache::CallCache(std::vector<nb::type_object> arrayTypes,
                     nb::type_object dtype, nb::callable noteUpdate,
                     size_t capacity)
    : arrayTypes(std::move(arrayTypes)),
      view(quickViewOf(this->arrayTypes.at(0))), dtype(std::move(dtype)),
      noteUpdate(std::move(noteUpdate)), capacity(capacity) {
  if (!view)
    this->arrayTypes.clear();
}

void CallCache::remember(const nb::tuple &args, const nb::dict &kwargs,
                         nb::handle launch, const Inputs &plain,
                         const Inputs &packed, const Results &results,
                         const std::vector<size_t> &updated) {
  Arguments arguments(*this, args, kwargs);
  std::optional<std::string_view> key = arguments.key();
  if (!key)
    return;
  Call call{nb::borrow(launch), nb::cast<const BoundLaunch &>(launch)};
  const Dispatcher &dispatcher = call.launch.dispatcher();
  for (const auto &[name, argument] : plain)
    call.plain.push_back({dispatcher.indexOf(name), argument});
  for (const auto &[name, argument] : packed)
    call.packed.push_back({dispatcher.indexOf(name), argument});
  for (const auto &[name, make] : results)
    call.results.push_back(
        {name ? std::optional(dispatcher.indexOf(*name)) : std::nullopt, make});
  call.updated = updated;
  // The calls that are still in use come back at the cost of one miss each.
  if (calls.size() >= capacity)
    clear();
  calls[std::string(*key)] = std::make_shared<Call>(std::move(call));
}

nb::object CallCache::replay(const nb::tuple &args,
                             const nb::dict &kwargs) const {
  Arguments arguments(*this, args, kwargs);
  std::optional<std::string_view> key = arguments.key();
  auto found = key ? calls.find(*key) : calls.end();
  if (found == calls.end())
    return nb::not_implemented();
  std::shared_ptr<const Call> call = found->second;
  try {
    return run(*call, arguments);
  } catch (const Error &error) {
    if (error.kind() != ErrorKind::BadInput)
      throw;
    // Nothing was launched, and Python refuses in the caller's own names.
    return nb::not_implemented();
  }
}

nb::object CallCache::run(const Call &call, const Arguments &arguments) const {
  static nb::handle attribute = PyUnicode_InternFromString("kernelgen_packed");
  CallAddresses addresses{};
  for (auto [tensor, argument] : call.plain)
    addresses[tensor] = arguments.address(argument);
  for (auto [tensor, argument] : call.packed) {
    nb::object pair =
        nb::getattr(arguments.object(argument), attribute, nb::none());
    if (!pair.is_none())
      addresses[tensor] =
          call.launch.addressOf(tensor, nb::cast<const Packed &>(pair[0]));
  }

  nb::list results;
  for (const auto &[tensor, make] : call.results) {
    nb::object result = make();
    nb::dlpack::dltensor made;
    if (view(result.ptr(), &made) != 0)
      throw nb::python_error();
    if (tensor)
      addresses[*tensor] = addressOf(made);
    results.append(result);
  }
  if (!call.launch.accepts(addresses))
    return nb::not_implemented();
  call.launch.launch(addresses);

  for (size_t argument : call.updated)
    noteUpdate(nb::make_tuple(arguments.object(argument)));
  if (results.size() == 1)
    return results[0];
  if (results.empty())
    return nb::none();
  return nb::tuple(results);
}

} // namespace kernelgen::python
