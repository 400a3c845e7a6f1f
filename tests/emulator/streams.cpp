// Streams that put work off until somebody waits for it, events, and graph capture. Stricter than
// CUDA: the legacy stream waits for blocking streams, but they do not wait for it.
#include "emulator.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>

using namespace emulator;

namespace {

using Progress = std::map<CUstream_st *, int64_t>; // how much of each stream's work came before

struct Graph {
    std::vector<Work> work; // in the order of capture, which respects every dependency
    std::map<CUstream_st *, Progress> streams;
    CUstream_st *origin;
    bool invalidated = false;
};

} // namespace

struct CUstream_st {
    int device;
    bool is_blocking;
    std::deque<std::pair<Timing, Work>> queue;
    int64_t started = 0;
    bool is_running = false;
    Graph *capture = nullptr;

    int64_t queued() const { return started + (int64_t)queue.size(); }

    // Runs the first `count` pieces of work ever queued, and whatever is then free to run early.
    void run_until(int64_t count) {
        if (is_running) return; // it waits for a stream that waited for its earlier work
        is_running = true;
        while (!queue.empty() && (started < count || queue.front().first == Timing::early)) {
            Work work = std::move(queue.front().second);
            queue.pop_front();
            started++;
            work();
        }
        is_running = false;
    }
};

struct CUevent_st {
    int device;
    CUstream_st *stream = nullptr;
    int64_t position = 0;
    Graph *capture = nullptr;
    Progress captured;
};

namespace {

// No stream is ever deleted, so events and queued waits can point to them.
std::set<CUstream_st *> &streams = *new std::set<CUstream_st *>;
std::set<Graph *> captures;
thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

CUstream_st *new_stream(int device, bool is_blocking) {
    return *streams.insert(new CUstream_st{device, is_blocking, {}}).first;
}

bool is_legacy(cudaStream_t handle) { return !handle || handle == cudaStreamLegacy; }

CUstream_st *stream_of(cudaStream_t handle) {
    static std::map<int, CUstream_st *> legacy;
    static thread_local std::map<int, CUstream_st *> per_thread;
    if (!is_legacy(handle) && handle != cudaStreamPerThread) return handle;
    CUstream_st *&stream = (handle == cudaStreamPerThread ? per_thread : legacy)[current_device()];
    if (!stream) stream = new_stream(current_device(), handle == cudaStreamPerThread);
    return stream;
}

cudaError_t break_capture(Graph *capture, cudaError_t error, const std::string &reason) {
    capture->invalidated = true;
    return refuse(error, reason);
}

// What work on a stream waits for without being told to.
std::vector<CUstream_st *> implied_streams(cudaStream_t handle) {
    std::vector<CUstream_st *> implied;
    if (!is_legacy(handle)) return implied;
    for (CUstream_st *stream : streams)
        if (stream->is_blocking && stream->device == current_device()) implied.push_back(stream);
    return implied;
}

Work wait_for(CUstream_st *stream, int64_t position) {
    return [=] { stream->run_until(position); };
}

cudaError_t queue_implied_waits(cudaStream_t handle) {
    for (CUstream_st *other : implied_streams(handle)) {
        if (other->capture)
            return break_capture(other->capture, cudaErrorStreamCaptureImplicit,
                                 "the legacy stream was used while a blocking one is captured");
        if (!other->queue.empty())
            stream_of(handle)->queue.emplace_back(Timing::late, wait_for(other, other->queued()));
    }
    return cudaSuccess;
}

cudaError_t wait_in_capture(cudaStream_t handle, const CUevent_st &event) {
    CUstream_st *stream = stream_of(handle);
    if (!event.capture || (stream->capture && stream->capture != event.capture))
        return break_capture(stream->capture, cudaErrorStreamCaptureIsolation,
                             "a captured stream waited for work outside its capture");
    if (!captures.count(event.capture))
        return refuse(cudaErrorInvalidValue, "a wait for an event of a capture that has ended");
    if (is_legacy(handle))
        return break_capture(event.capture, cudaErrorStreamCaptureImplicit,
                             "the legacy stream waited for a captured event");
    stream->capture = event.capture;
    Progress &progress = stream->capture->streams[stream];
    for (auto [other, count] : event.captured) progress[other] = std::max(progress[other], count);
    return cudaSuccess;
}

} // namespace

cudaError_t emulator::check_stream(cudaStream_t handle) {
    CUstream_st *stream = stream_of(handle);
    if (streams.count(stream) && stream->device == current_device()) return cudaSuccess;
    return refuse(cudaErrorInvalidResourceHandle, "not a stream of the current device");
}

bool emulator::is_captured(cudaStream_t handle) { return stream_of(handle)->capture != nullptr; }

cudaError_t emulator::enqueue(cudaStream_t handle, Timing timing, Work work) {
    if (cudaError_t error = check_stream(handle)) return error;
    if (cudaError_t error = queue_implied_waits(handle)) return error;
    CUstream_st *stream = stream_of(handle);
    if (Graph *capture = stream->capture) {
        if (capture->invalidated)
            return refuse(cudaErrorStreamCaptureInvalidated, "the capture is already broken");
        capture->work.push_back(std::move(work));
        capture->streams[stream][stream]++;
    } else {
        stream->queue.emplace_back(timing, std::move(work));
        stream->run_until(0);
    }
    return cudaSuccess;
}

cudaError_t emulator::check_unsafe_call(const char *name) {
    current_device();
    if (captures.empty() || capture_mode == cudaStreamCaptureModeRelaxed) return cudaSuccess;
    return break_capture(*captures.begin(), cudaErrorStreamCaptureUnsupported,
                         text("%s during a capture", name));
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode) {
    current_device();
    std::swap(*mode, capture_mode);
    __atomic_fetch_add(&counters.mode_changes, 1, __ATOMIC_RELAXED);
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus *status) {
    Locked locked(runtime_lock);
    if (cudaError_t error = check_stream(handle)) return error;
    for (const CUstream_st *other : implied_streams(handle))
        if (other->capture)
            return refuse(cudaErrorStreamCaptureImplicit,
                          "the legacy stream is unusable while a blocking one is captured");
    Graph *capture = stream_of(handle)->capture;
    *status = cudaStreamCaptureStatusNone;
    if (capture)
        *status = capture->invalidated ? cudaStreamCaptureStatusInvalidated
                                       : cudaStreamCaptureStatusActive;
    return cudaSuccess;
}

cudaError_t cudaStreamGetId(cudaStream_t handle, unsigned long long *id) {
    Locked locked(runtime_lock);
    if (cudaError_t error = check_stream(handle)) return error;
    if (Graph *capture = stream_of(handle)->capture)
        return break_capture(capture, cudaErrorStreamCaptureUnsupported,
                             "the id of a captured stream");
    *id = (uintptr_t)stream_of(handle);
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
    Locked locked(runtime_lock);
    if (cudaError_t error = check_stream(handle)) return error;
    CUstream_st *stream = stream_of(handle);
    if (stream->capture)
        return break_capture(stream->capture, cudaErrorStreamCaptureUnsupported,
                             "a wait for a stream that is being captured");
    if (cudaError_t error = check_unsafe_call("cudaStreamSynchronize")) return error;
    counters.waits++;
    stream->run_until(stream->queued());
    return report_fault();
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned) {
    Locked locked(runtime_lock);
    *event = new CUevent_st{current_device(), nullptr, 0, nullptr, {}};
    counters.events++;
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    Locked locked(runtime_lock);
    delete event;
    counters.events--;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
    Locked locked(runtime_lock);
    if (cudaError_t error = check_stream(handle)) return error;
    CUstream_st *stream = stream_of(handle);
    if (event->device != stream->device)
        return refuse(cudaErrorInvalidResourceHandle, "an event recorded on another device");
    if (cudaError_t error = queue_implied_waits(handle)) return error;
    event->stream = stream;
    event->position = stream->queued();
    event->capture = stream->capture;
    if (stream->capture) event->captured = stream->capture->streams[stream];
    return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    Locked locked(runtime_lock);
    if (event->capture) {
        record_fault("cudaEventQuery of an event recorded in a capture");
        return cudaErrorCapturedEvent;
    }
    if (cudaError_t error = check_unsafe_call("cudaEventQuery")) return error;
    bool passed = !event->stream || event->stream->started >= event->position;
    return passed ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned) {
    Locked locked(runtime_lock);
    if (cudaError_t error = check_stream(handle)) return error;
    CUstream_st *stream = stream_of(handle);
    if (stream->capture || event->capture) return wait_in_capture(handle, *event);
    if (!event->stream || event->stream->started >= event->position) return cudaSuccess;
    return enqueue(handle, Timing::late, wait_for(event->stream, event->position));
}

// ---- For tests ---------------------------------------------------------------------------------

EXPORT cudaStream_t emulator_new_stream(int device, int is_blocking) {
    Locked locked(runtime_lock);
    return new_stream(device, is_blocking != 0);
}

// Runs one stream, or with NULL all of them, and is not counted as a wait.
EXPORT cudaError_t emulator_finish(cudaStream_t handle) {
    Locked locked(runtime_lock);
    if (handle) {
        stream_of(handle)->run_until(INT64_MAX);
    } else {
        for (CUstream_st *stream : streams) stream->run_until(INT64_MAX);
    }
    return report_fault();
}

EXPORT cudaError_t emulator_order(cudaStream_t later, cudaStream_t earlier) {
    Locked locked(runtime_lock);
    if (stream_of(later) == stream_of(earlier)) return cudaSuccess;
    CUevent_st event{current_device(), nullptr, 0, nullptr, {}};
    cudaError_t error = cudaEventRecord(&event, earlier);
    return error ? error : cudaStreamWaitEvent(later, &event, 0);
}

// In CUDA's global mode, the strictest.
EXPORT Graph *emulator_begin_capture(cudaStream_t stream) {
    Locked locked(runtime_lock);
    stream->capture = *captures.insert(new Graph{{}, {{stream, {}}}, stream}).first;
    return stream->capture;
}

EXPORT cudaError_t emulator_end_capture(Graph *graph) {
    Locked locked(runtime_lock);
    captures.erase(graph);
    bool joined = true;
    for (auto &[stream, progress] : graph->streams) {
        stream->capture = nullptr;
        joined = joined && graph->streams[graph->origin][stream] == progress[stream];
    }
    if (graph->invalidated)
        return refuse(cudaErrorStreamCaptureInvalidated, "a forbidden call broke the capture");
    if (joined) return cudaSuccess;
    return refuse(cudaErrorStreamCaptureUnjoined, "a stream never rejoined the capture");
}

EXPORT cudaError_t emulator_launch_graph(Graph *graph, cudaStream_t handle) {
    Locked locked(runtime_lock);
    return enqueue(handle, Timing::late, [all = graph->work] {
        for (const Work &work : all) work();
    });
}

EXPORT void emulator_delete_graph(Graph *graph) {
    Locked locked(runtime_lock);
    delete graph;
}
