// Quick tests clear the usual layouts. For the rest, two arrays share a byte if some number of
// strides from the start of one, and some from the end of the other, add up to the distance
// between.
#include "overlap.h"

// A search that takes longer counts as an overlap.
enum { MOST_STEPS = 1000000 };

// Up to `most` times `stride`.
typedef struct {
    int64_t stride;
    int64_t most;
    int64_t reach;   // of this term and the later ones together
    int64_t divisor; // the greatest that their strides have in common
} Term;

// The terms have different strides, the largest first.
typedef struct {
    int count;
    int steps;
    Term terms[2 * SAMPLER_MAX_NDIM + 1];
} Sum;

static int64_t magnitude(int64_t stride) { return stride < 0 ? -stride : stride; }

static int64_t common_divisor(int64_t a, int64_t b) {
    while (b != 0) {
        const int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

static void add_term(Sum *sum, int64_t stride, int64_t most) {
    if (stride == 0 || most == 0) return;
    int place = 0;
    while (place < sum->count && sum->terms[place].stride > stride) place++;
    if (place == sum->count || sum->terms[place].stride != stride) {
        memmove(sum->terms + place + 1, sum->terms + place,
                (size_t)(sum->count++ - place) * sizeof(Term));
        sum->terms[place] = (Term){.stride = stride};
    }
    sum->terms[place].most += most;
}

// NOLINTNEXTLINE(misc-no-recursion): once for each term
static bool can_reach(Sum *sum, int first, int64_t distance) {
    if (distance == 0) return true;
    const Term *term = &sum->terms[first];
    if (distance < 0 || distance > term->reach || distance % term->divisor != 0) return false;
    const int64_t fitting = distance / term->stride;
    for (int64_t times = fitting < term->most ? fitting : term->most;
         times >= 0 && distance - times * term->stride <= term[1].reach; times--)
        if (++sum->steps > MOST_STEPS || can_reach(sum, first + 1, distance - times * term->stride))
            return true;
    return false;
}

// Whether the terms can add up to anything from `lowest` to `highest`.
static bool reaches_between(Sum *sum, int64_t lowest, int64_t highest) {
    sum->terms[sum->count] = (Term){0};
    for (int place = sum->count - 1; place >= 0; place--) {
        Term *term = &sum->terms[place];
        term->reach = term->stride * term->most + term[1].reach;
        term->divisor = common_divisor(term->stride, term[1].divisor);
    }
    for (int64_t distance = lowest; distance <= highest; distance++)
        if (can_reach(sum, 0, distance)) return true;
    return false;
}

static bool overlaps(const Argument *one, const Argument *other) {
    Sum sum;
    sum.count = sum.steps = 0;
    for (const Argument *each = one; each; each = each == one ? other : NULL)
        for (int axis = 0; axis < each->ndim; axis++)
            add_term(&sum, magnitude(each->axes[axis].stride), each->axes[axis].length - 1);
    const int64_t distance = (int64_t)(other->end_byte - 1 - one->first_byte);
    return reaches_between(
        &sum, distance - (element_bytes(one->dtype) - 1) - (element_bytes(other->dtype) - 1),
        distance);
}

// Two elements first differ along some axis, by at least one stride. Along each later axis they may
// differ either way.
static bool overlaps_itself(const Argument *array) {
    const int within_element = element_bytes(array->dtype) - 1;
    for (int axis = 0; axis < array->ndim; axis++) {
        if (array->axes[axis].length == 1) continue;
        Sum sum;
        sum.count = sum.steps = 0;
        int64_t distance = -magnitude(array->axes[axis].stride);
        add_term(&sum, -distance, array->axes[axis].length - 2);
        for (const Axis *later = array->axes + axis + 1; later < array->axes + array->ndim;
             later++) {
            add_term(&sum, magnitude(later->stride), 2 * (later->length - 1));
            distance += magnitude(later->stride) * (later->length - 1);
        }
        if (reaches_between(&sum, distance - within_element, distance + within_element))
            return true;
    }
    return false;
}

// Whether each axis steps over all that the axes after it cover, as in a slice of a C array.
static bool is_nested(const Argument *array) {
    int64_t covered = element_bytes(array->dtype);
    for (int place = array->ndim - 1; place >= 0; place--) {
        const Axis *axis = &array->axes[place];
        if (axis->length > 1 && magnitude(axis->stride) < covered) return false;
        covered += magnitude(axis->stride) * (axis->length - 1);
    }
    return true;
}

// For two arrays of one shape.
static bool is_same_view(const Argument *one, const Argument *other) {
    if (one->data != other->data || one->dtype != other->dtype) return false;
    for (int axis = 0; axis < one->ndim; axis++)
        if (one->axes[axis].stride != other->axes[axis].stride) return false;
    return true;
}

static sampler_status refuse(const Argument *result, const char *other) {
    return wrong_value("%s overlaps %s; it must have memory of its own, or for a dense result "
                       "without indices be the input itself",
                       name_of(result), other);
}

sampler_status check_overlaps(const Call *call, const Argument *result) {
    if (result->is_empty) return SAMPLER_OK;
    if (!is_nested(result) && overlaps_itself(result)) return refuse(result, "itself");
    for (int place = 0; place < call->set_count; place++) {
        const Argument *other = set_argument(call, place);
        if (!other->is_array || other->end_byte <= result->first_byte ||
            result->end_byte <= other->first_byte || other->is_empty ||
            id_of(other) >= id_of(result))
            continue;
        const bool in_place = id_of(result) == OUT_DENSE && id_of(other) == ARG_LOGITS &&
                              !call->is_set[ARG_INDICES] && is_same_view(result, other);
        if (!in_place && overlaps(result, other)) return refuse(result, name_of(other));
    }
    return SAMPLER_OK;
}
