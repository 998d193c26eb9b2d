// Each method as a function of TVM's. Its values are turned into the C interface's, and back.

#include <pthread.h>
#include <string.h>
#include <tvm/ffi/c_api.h>

#include "host.h"

// Only a process that has TVM's runtime calls these, so a C program does not link it.
#pragma weak TVMFFIErrorSetRaisedFromCStr
#pragma weak TVMFFIFunctionCall
#pragma weak TVMFFIFunctionGetGlobal
#pragma weak TVMFFIObjectDecRef
#pragma weak TVMFFIObjectIncRef
#pragma weak TVMFFIStringFromByteArray
#pragma weak TVMFFITensorFromDLPack

typedef TVMFFIAny Any;

typedef struct Held {
    TVMFFIObjectHandle object;
    struct Held *next;
} Held;

typedef struct {
    Call call;
    Held *held;  // the objects to release at the end
    void *result;
    int *users;  // of the result's memory: this call, and each tensor made of it
    bool has_tvm_failed;
} Crossing;

static void *scratch(Crossing *crossing, size_t count, size_t size) {
    return take_zeroed(&crossing->call, crossing->call.scratch.header, count, size);
}

static void require(Crossing *crossing, int status) {
    if ((crossing->has_tvm_failed = status)) longjmp(crossing->call.exit, 1);
}

static TVMFFIObjectHandle *new_hold(Crossing *crossing) {
    Held *held = scratch(crossing, 1, sizeof *held);
    held->next = crossing->held;
    crossing->held = held;
    return &held->object;
}

static bool is_object(Any any) { return any.type_index >= kTVMFFIStaticObjectBegin; }
static void *cell_of(Any any) { return any.v_obj + 1; }
static Any any_int(int64_t number) { return (Any){.type_index = kTVMFFIInt, .v_int64 = number}; }

static Any apply(Crossing *crossing, TVMFFIObjectHandle function, Any *arguments, int count) {
    Any result = {0};
    TVMFFIObjectHandle *hold = new_hold(crossing);
    require(crossing, TVMFFIFunctionCall(function, arguments, count, &result));
    if (is_object(result)) *hold = result.v_obj;
    return result;
}

static Any apply_named(Crossing *crossing, const char *name, Any *arguments, int count) {
    TVMFFIObjectHandle *function = new_hold(crossing);
    require(crossing, TVMFFIFunctionGetGlobal(&(TVMFFIByteArray){name, strlen(name)}, function));
    return apply(crossing, *function, arguments, count);
}

// Arguments. Each of these gives false, or NULL, if the value is of another type.

static bool from_any(Crossing *crossing, const Type *type, Any any, void *value);

static char *text_from(Crossing *crossing, Any any) {
    TVMFFIByteArray bytes;
    if (any.type_index == kTVMFFIRawStr) return (char *)any.v_c_str;
    if (any.type_index == kTVMFFIStr) bytes = *(TVMFFIByteArray *)cell_of(any);
    else if (any.type_index == kTVMFFISmallStr)
        bytes = (TVMFFIByteArray){any.v_bytes, any.small_str_len};
    else return NULL;
    if (memchr(bytes.data, 0, bytes.size)) return NULL;
    return memcpy(scratch(crossing, bytes.size + 1, 1), bytes.data, bytes.size);
}

static bool is_text(Crossing *crossing, Any any, const char *wanted) {
    const char *text = text_from(crossing, any);
    return text && !strcmp(text, wanted);
}

static bool tensor_from(const Type *type, Any any, void *value) {
    if (any.type_index != kTVMFFITensor && any.type_index != kTVMFFIDLTensorPtr) return false;
    const DLTensor *given = any.type_index == kTVMFFITensor ? cell_of(any) : any.v_ptr;
    DLDataType dtype = given->dtype;
    if (dtype.code != type->dtype_code || dtype.bits != 8 * type->item_bytes || dtype.lanes != 1 ||
        given->ndim != type->rank || given->device.device_type != kDLCPU)
        return false;
    char *data = (char *)given->data + given->byte_offset;
    if (type->kind == KIND_ELEMENT) return memcpy(value, data, type->size);
    Tensor *tensor = value;
    tensor->data = data;
    for (int axis = 0; axis < type->rank; axis++) tensor->shape[axis] = given->shape[axis];
    if (type->rank) *strides_of(tensor, type->rank) = given->strides;
    return true;
}

// The items of an array, or each key and value of a map.
static Any *items_from(Crossing *crossing, Any any, bool is_map, Word *count) {
    if (!is_map) {
        if (any.type_index != kTVMFFIArray && any.type_index != kTVMFFIList) return NULL;
        const TVMFFISeqCell *cell = cell_of(any);
        *count = cell->size;
        return *count ? cell->data : scratch(crossing, 0, 0);
    }
    if (any.type_index != kTVMFFIMap) return NULL;
    *count = apply_named(crossing, "ffi.MapSize", &any, 1).v_int64;
    Any *items = scratch(crossing, 2 * *count, sizeof *items);
    Any next = apply_named(crossing, "ffi.MapForwardIterFunctor", &any, 1);
    Any give_key = any_int(0), give_value = any_int(1), advance = any_int(2);
    for (Word i = 0; i < *count; i++) {
        items[2 * i] = apply(crossing, next.v_obj, &give_key, 1);
        items[2 * i + 1] = apply(crossing, next.v_obj, &give_value, 1);
        apply(crossing, next.v_obj, &advance, 1);
    }
    return items;
}

static bool fields_from(Crossing *crossing, const Type *type, Any any, void *value) {
    Word count;
    bool is_map = type->kind == KIND_RECORD;
    Any *items = items_from(crossing, any, is_map, &count);
    if (!items || count != type->field_count) return false;
    for (int i = 0; i < count; i++) {
        if (is_map && !is_text(crossing, *items++, type->fields[i].name)) return false;
        if (!from_any(crossing, part(type, i), *items++, field_at(type, i, value))) return false;
    }
    return true;
}

static bool sequence_from(Crossing *crossing, const Type *type, Any any, Sequence *sequence) {
    int sides = type->kind == KIND_DICT ? 2 : 1;
    Any *items = items_from(crossing, any, sides == 2, &sequence->length);
    for (int side = 0; items && side < sides; side++) {
        const Type *item = part(type, side);
        char *values = scratch(crossing, sequence->length, item->size);
        if (item->size) sequence->columns[side] = values;
        for (Word i = 0; i < sequence->length; i++)
            if (!from_any(crossing, item, items[i * sides + side], values + i * item->size))
                return false;
    }
    return items;
}

static bool option_from(Crossing *crossing, const Type *type, Any any, void *value) {
    for (int option = 0; option < type->field_count; option++) {
        const Type *held = part(type, option);
        void *place = field_at(type, option, memset(value, 0, type->size));
        if (type->kind == KIND_UNION) *(int *)value = option;
        else if (held->kind != KIND_NONE && held->kind != KIND_TEXT)
            place = *(void **)value = scratch(crossing, 1, held->size);
        if (from_any(crossing, held, any, place)) return true;
    }
    return false;
}

static bool from_any(Crossing *crossing, const Type *type, Any any, void *value) {
    switch (type->kind) {
    case KIND_NEVER:
        return false;
    case KIND_NONE:
        return any.type_index == kTVMFFINone;
    case KIND_CONSTANT:
        return is_text(crossing, any, type->name);
    case KIND_BOOL:
        *(bool *)value = any.v_int64;
        return any.type_index == kTVMFFIBool;
    case KIND_INT:
    case KIND_FLOAT:
        memcpy(value, &any.v_int64, sizeof(Word));
        return any.type_index == (type->kind == KIND_INT ? kTVMFFIInt : kTVMFFIFloat);
    case KIND_TEXT:
        return (*(char **)value = text_from(crossing, any));
    case KIND_ELEMENT:
    case KIND_TENSOR:
        return tensor_from(type, any, value);
    case KIND_TUPLE:
    case KIND_RECORD:
        return fields_from(crossing, type, any, value);
    case KIND_CELL:
        return from_any(crossing, part(type, 0), any, value);
    case KIND_LIST:
    case KIND_DICT:
    case KIND_SET:
        return sequence_from(crossing, type, any, value);
    default:
        return option_from(crossing, type, any, value);
    }
}

// Results.

static Any to_any(Crossing *crossing, const Type *type, const void *value);

static Any any_text(Crossing *crossing, const char *text) {
    Any result = {0};
    TVMFFIObjectHandle *hold = new_hold(crossing);
    require(crossing, TVMFFIStringFromByteArray(&(TVMFFIByteArray){text, strlen(text)}, &result));
    if (is_object(result)) *hold = result.v_obj;
    return result;
}

static void leave_result(int *users) {
    if (!__atomic_sub_fetch(users, 1, __ATOMIC_ACQ_REL)) free_answer(users);
}

static void delete_tensor(DLManagedTensor *tensor) { leave_result(tensor->manager_ctx); }

static Any any_tensor(Crossing *crossing, const Type *type, const void *value) {
    Tensor *tensor = (Tensor *)value;
    Word *ring = block_of(crossing->result);
    DLManagedTensor *managed = take(&crossing->call, ring, 1, sizeof *managed);
    // TVM's kernels take every tensor to be aligned as a block is.
    void *data = type->kind == KIND_TENSOR
                     ? tensor->data
                     : memcpy(take(&crossing->call, ring, 1, type->size), value, type->size);
    DLDataType dtype = {type->dtype_code, 8 * type->item_bytes, 1};
    DLTensor view = {data, {kDLCPU, 0}, type->rank, dtype, type->rank ? tensor->shape : NULL, NULL,
                     0};
    *managed = (DLManagedTensor){view, crossing->users, delete_tensor};
    TVMFFIObjectHandle *hold = new_hold(crossing);
    require(crossing, TVMFFITensorFromDLPack(managed, 0, 0, hold));
    ++*crossing->users;
    return (Any){.type_index = kTVMFFITensor, .v_obj = *hold};
}

static Any any_fields(Crossing *crossing, const Type *type, const void *value) {
    Any *items = scratch(crossing, 2 * type->field_count, sizeof *items), *end = items;
    for (int i = 0; i < type->field_count; i++) {
        if (type->kind == KIND_RECORD) *end++ = any_text(crossing, type->fields[i].name);
        *end++ = to_any(crossing, part(type, i), field_at(type, i, value));
    }
    return apply_named(crossing, type->kind == KIND_RECORD ? "ffi.Map" : "ffi.Array", items,
                       end - items);
}

static Any any_sequence(Crossing *crossing, const Type *type, const Sequence *sequence) {
    int sides = type->kind == KIND_DICT ? 2 : 1;
    Any *items = scratch(crossing, sides * sequence->length, sizeof *items), *end = items;
    for (Word i = 0; i < sequence->length; i++) {
        for (int side = 0; side < sides; side++) {
            const Type *item = part(type, side);
            *end++ = to_any(crossing, item,
                            item->size ? sequence->columns[side] + i * item->size : NULL);
        }
    }
    return apply_named(crossing, sides == 2 ? "ffi.Map" : "ffi.Array", items, end - items);
}

static Any to_any(Crossing *crossing, const Type *type, const void *value) {
    switch (type->kind) {
    case KIND_NEVER:
    case KIND_NONE:
        return (Any){0};
    case KIND_CONSTANT:
        return any_text(crossing, type->name);
    case KIND_BOOL:
        return (Any){.type_index = kTVMFFIBool, .v_int64 = *(const bool *)value};
    case KIND_INT:
        return any_int(*(const int64_t *)value);
    case KIND_FLOAT:
        return (Any){.type_index = kTVMFFIFloat, .v_float64 = *(const double *)value};
    case KIND_TEXT:
        return any_text(crossing, *(char *const *)value);
    case KIND_ELEMENT:
    case KIND_TENSOR:
        return any_tensor(crossing, type, value);
    case KIND_TUPLE:
    case KIND_RECORD:
        return any_fields(crossing, type, value);
    case KIND_CELL:
        return to_any(crossing, part(type, 0), value);
    case KIND_LIST:
    case KIND_DICT:
    case KIND_SET:
        return any_sequence(crossing, type, value);
    default: {
        const Type *option = part(type, option_of(type, value, &value));
        return to_any(crossing, option, value);
    }
    }
}

// The call.

// The module has one state, and reads the weights beside it on its first call.
static Error *shared_model(const Program *program, Model **model) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static Model *opened;
    pthread_mutex_lock(&lock);
    Error *error = opened ? NULL : open_model(program, NULL, false, &opened);
    *model = opened;
    pthread_mutex_unlock(&lock);
    return error;
}

static void *arguments_from(Crossing *crossing, const Method *method, const Any *given, int count) {
    const Type *parameters = method->parameters;
    if (count != parameters->field_count)
        fail(&crossing->call, "TypeError", "%s() takes %d arguments, but got %d", method->name,
             parameters->field_count, count);
    void *arguments = scratch(crossing, 1, parameters->size);
    for (int i = 0; i < count; i++)
        if (!from_any(crossing, part(parameters, i), given[i], field_at(parameters, i, arguments)))
            fail(&crossing->call, "TypeError", "argument '%s': expected %s",
                 parameters->fields[i].name, part(parameters, i)->name);
    return arguments;
}

static void cross(Crossing *crossing, const Program *program, const Method *method,
                  const Any *given, int count, Any *result) {
    Call *call = &crossing->call;
    Model *model;
    if (setjmp(call->exit)) return;
    void *arguments = arguments_from(crossing, method, given, count);
    if ((call->error = shared_model(program, &model))) return;
    if ((call->error = invoke(model, method, arguments, &crossing->result))) return;
    crossing->users = take(call, block_of(crossing->result), 1, sizeof(int));
    *crossing->users = 1;
    *result = to_any(crossing, method->result, crossing->result);
    if (is_object(*result)) TVMFFIObjectIncRef(result->v_obj);
}

int call_from_tvm(const Program *program, const Method *method, const void *arguments, int count,
                  void *result) {
    Crossing crossing = {0};
    start_call(&crossing.call);
    cross(&crossing, program, method, arguments, count, result);
    for (Held *held = crossing.held; held; held = held->next)
        if (held->object) TVMFFIObjectDecRef(held->object);
    if (crossing.users) leave_result(crossing.users);
    else free_answer(crossing.result);
    empty_ring(crossing.call.scratch.header);
    Error *error = crossing.call.error;
    if (error) TVMFFIErrorSetRaisedFromCStr(error->type, error->message);
    free_answer(error);
    return error || crossing.has_tvm_failed ? -1 : 0;
}
