// Python's headers are often not installed, so the little that is needed is declared here.
#pragma once

#include <sys/types.h>

namespace gdb_torch {

struct PyObject {
  ssize_t references;
  PyObject* type;
};

struct PyMethodDef;

extern "C" {
extern PyObject _Py_NoneStruct, PyBool_Type, PyLong_Type, PyFloat_Type, PyTuple_Type, PyList_Type;
extern PyObject PyDict_Type, PyUnicode_Type, _Py_FalseStruct;
int PyType_IsSubtype(PyObject*, PyObject*);
long long PyLong_AsLongLongAndOverflow(PyObject*, int*);
double PyFloat_AsDouble(PyObject*);
char* PyBytes_AsString(PyObject*);
const char* PyUnicode_AsUTF8(PyObject*);
const char* PyUnicode_AsUTF8AndSize(PyObject*, ssize_t*);
ssize_t PyTuple_Size(PyObject*), PyList_Size(PyObject*);
PyObject *PyTuple_GetItem(PyObject*, ssize_t), *PyList_GetItem(PyObject*, ssize_t);
int PyDict_Next(PyObject*, ssize_t*, PyObject**, PyObject**);
PyObject* PyObject_Call(PyObject*, PyObject*, PyObject*);
PyObject* PyObject_CallFunctionObjArgs(PyObject*, ...);
PyObject* PyCFunction_NewEx(PyMethodDef*, PyObject*, PyObject*);
PyObject* PyInstanceMethod_New(PyObject*);
PyObject* PySys_GetObject(const char*);
int Py_AddPendingCall(int (*)(void*), void*);
int Py_IsInitialized();
int PyGILState_Ensure();
void PyGILState_Release(int);
void PyErr_Fetch(PyObject**, PyObject**, PyObject**);
void PyErr_Restore(PyObject*, PyObject*, PyObject*);
void PyErr_Clear();
void Py_DecRef(PyObject*);
void PyErr_SetObject(PyObject*, PyObject*);
}

}  // namespace gdb_torch
