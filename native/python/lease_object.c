/* When a lease that Python holds may be used, and when it goes back to the pool. */
#include "lease_object.h"

#include <string.h>

#include "errors.h"

/* Whether the stream lives as long as this object: PyTorch's and CuPy's own do. Others can be
 * closed, or only hold an address. */
static bool keeps_stream_alive(PyObject *owner) {
    if (!owner) return false;
    PyObject *error[3];
    PyErr_Fetch(&error[0], &error[1], &error[2]);
    PyObject *name = PyType_GetName(Py_TYPE(owner));
    const char *text = name ? PyUnicode_AsUTF8AndSize(name, NULL) : NULL;
    bool keeps =
        text && !strstr(text, "External") &&
        (PyObject_HasAttrString(owner, "cuda_stream") || PyObject_HasAttrString(owner, "ptr"));
    Py_XDECREF(name);
    PyErr_Restore(error[0], error[1], error[2]);
    return keeps;
}

void give_back(lease_object *self, bool late) {
    self->held = false;
    bool may_be_gone =
        late && (uintptr_t)self->stream > 2 && !keeps_stream_alive(self->stream_owner);
    unsigned flags = may_be_gone ? CUDARETRY_STREAM_GONE : 0;
    if (cudaretry_release_with(&self->lease, flags | CUDARETRY_QUICK) == CUDARETRY_WOULD_BLOCK) {
        PyThreadState *saved = PyEval_SaveThread();
        cudaretry_release_with(&self->lease, flags);
        PyEval_RestoreThread(saved);
    }
    Py_CLEAR(self->stream_owner);
}

void lease_settle(lease_object *self, bool late) {
    if (self->held && self->ended && !self->exports && !self->lent) give_back(self, late);
}

bool lease_is_usable(lease_object *self) {
    if (self->ended) return raise_usage("this lease has ended, and must not be used any more");
    cudaretry_result result = cudaretry_check(&self->lease);
    return !result || raise_result(result);
}
