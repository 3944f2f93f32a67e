// A client for the squadsense gateway. It needs only .NET Standard 2.0, and no call waits for the network unless it
// returns a Task. README.md describes it.
using System;
using System.Collections.Concurrent;
using System.Collections.Generic;
using System.Diagnostics;
using System.IO;
using System.Linq;
using System.Net;
using System.Net.Http;
using System.Net.Http.Headers;
using System.Runtime.Serialization;
using System.Runtime.Serialization.Json;
using System.Text;
using System.Threading;
using System.Threading.Tasks;

namespace Squadsense
{
    public sealed class ClientOptions
    {
        public string Url = "http://127.0.0.1:8080";
        public string Key;
        public string Profile = "unity";
        /// <summary>A query for the coordinates of answers, such as "profile=godot". Empty means metres on x and z.</summary>
        public string AnswersIn = "";
        public int BatchSize = 500;
        /// <summary>Past this many unsent events, the oldest tick is dropped.</summary>
        public int MostQueued = 20000;
        /// <summary>How long events gather before they are sent.</summary>
        public TimeSpan Linger = TimeSpan.FromMilliseconds(50);
        /// <summary>For one request, on top of any time that the gateway is asked to wait.</summary>
        public TimeSpan Timeout = TimeSpan.FromSeconds(10);
        /// <summary>A tick that has not got through by now is dropped. Other events are tried until they do.</summary>
        public TimeSpan TickLifetime = TimeSpan.FromSeconds(10);
    }

    /// <summary>The gateway refused a request, or could not be reached, in which case Status is 0.</summary>
    public sealed class GatewayException : Exception
    {
        public readonly int Status;
        public readonly TimeSpan RetryAfter;

        public GatewayException(string reason, int status = 0, TimeSpan retryAfter = default(TimeSpan)) : base(reason)
        {
            Status = status;
            RetryAfter = retryAfter;
        }
    }

    /// <summary>Any thread may call it. It calls nothing back, so a game takes what it has heard on its own thread.</summary>
    public sealed class Client : IDisposable
    {
        const int BatchBytes = 1 << 20, MostProblems = 100, PollSeconds = 25, IdsKept = 4000;
        static readonly string[] Types = { "formation", "tactic", "fight", "style", "alert" };

        readonly ClientOptions options;
        readonly HttpClient http;
        readonly CancellationTokenSource closing = new CancellationTokenSource();
        readonly Stopwatch clock = Stopwatch.StartNew();
        readonly List<Queued> queue = new List<Queued>();
        readonly HashSet<string> warnings = new HashSet<string>();
        readonly ConcurrentQueue<Heard> heard = new ConcurrentQueue<Heard>();
        readonly ConcurrentQueue<string> problems = new ConcurrentQueue<string>();
        List<Queued> leaving = new List<Queued>();
        int dropped;

        public Client(ClientOptions options)
        {
            this.options = options;
            var url = new Uri(options.Url.TrimEnd('/') + "/");
            http = new HttpClient { BaseAddress = url, Timeout = Timeout.InfiniteTimeSpan };
            http.DefaultRequestHeaders.ExpectContinue = false;
            if (!string.IsNullOrEmpty(options.Key))
                http.DefaultRequestHeaders.Authorization = new AuthenticationHeaderValue("Bearer", options.Key);
            // Mono allows a host two connections, and each match that is followed holds one.
            ServicePointManager.DefaultConnectionLimit = Math.Max(ServicePointManager.DefaultConnectionLimit, 256);
            Task.Run(SendForever);
        }

        /// <summary>Queues a copy of the event. Returns false, and drops it, if the queue is full and has no tick.</summary>
        public bool Send(GameEvent gameEvent)
        {
            var queued = new Queued { Json = Json.Write(gameEvent), IsTick = gameEvent is Tick, At = clock.Elapsed };
            lock (queue)
            {
                queue.Add(queued);
                if (queue.Count <= options.MostQueued) return true;
                var oldestTick = queue.FindIndex(each => each.IsTick);
                queue.RemoveAt(oldestTick < 0 ? queue.Count - 1 : oldestTick);
                dropped++;
                return 0 <= oldestTick && oldestTick < queue.Count;
            }
        }

        /// <summary>Waits until all that was queued before this call has left. Returns false if the time ran out.</summary>
        public async Task<bool> FlushAsync(TimeSpan patience)
        {
            for (var called = clock.Elapsed; ; await Task.Delay(10).ConfigureAwait(false))
            {
                lock (queue)
                    if (leaving.Concat(queue).Take(1).All(oldest => oldest.At > called)) return true;
                if (clock.Elapsed - called > patience) return false;
            }
        }

        /// <summary>Reads a match's events, from the oldest kept, until `stop` is cancelled or the client is disposed.</summary>
        public void Follow(string matchId, CancellationToken stop = default(CancellationToken))
        {
            Task.Run(() => FollowForever(matchId, stop));
        }

        /// <summary>The next event of the matches that are followed.</summary>
        public bool TryReceive(out Heard next) => heard.TryDequeue(out next);

        /// <summary>The next rejection, warning or failure, for the game's log. Only the last hundred are kept.</summary>
        public bool TryTakeProblem(out string problem) => problems.TryDequeue(out problem);

        /// <summary>A match's squads and their slots as they stand. It is not retried, and throws GatewayException.</summary>
        public async Task<LiveSquad[]> SquadsAsync(string matchId)
        {
            var view = await Ask<View>(MatchPath(matchId) + "/squads?" + options.AnswersIn, null, 0, closing.Token).ConfigureAwait(false);
            return view.Squads;
        }

        /// <summary>Drops whatever is still queued, so flush first.</summary>
        public void Dispose()
        {
            closing.Cancel();
            http.Dispose();
        }

        async Task SendForever()
        {
            for (var failures = 0; !closing.IsCancellationRequested;)
            {
                var batch = NextBatch();
                try
                {
                    if (batch.Count > 0) await Post(batch).ConfigureAwait(false);
                    failures = 0;
                }
                catch (GatewayException error)
                {
                    Report(error.Message);
                    // These would only be refused again, and hold up all that follows.
                    if (error.Status != 400 && error.Status != 413 && error.Status != 422)
                    {
                        await Task.Delay(Pause(error, ++failures), closing.Token).ConfigureAwait(false);
                        continue;
                    }
                }
                bool behind;
                lock (queue)
                {
                    leaving.Clear();
                    behind = queue.Count >= options.BatchSize;
                }
                if (!behind) await Task.Delay(options.Linger, closing.Token).ConfigureAwait(false);
            }
        }

        List<string> NextBatch()
        {
            lock (queue)
            {
                queue.InsertRange(0, leaving); // they are still there if the last request failed
                dropped += queue.RemoveAll(queued => queued.IsTick && clock.Elapsed - queued.At > options.TickLifetime);
                if (dropped > 0) Report(dropped + " events were dropped, as stale ticks or from a full queue.");
                var size = dropped = 0;
                var next = queue.Take(options.BatchSize);
                leaving = next.TakeWhile(queued => (size += queued.Json.Length) - queued.Json.Length < BatchBytes).ToList();
                queue.RemoveRange(0, leaving.Count);
                return leaving.ConvertAll(queued => queued.Json);
            }
        }

        async Task Post(List<string> batch)
        {
            var path = "v1/events?profile=" + Uri.EscapeDataString(options.Profile);
            var receipt = await Ask<Receipt>(path, string.Join("\n", batch), 0, closing.Token).ConfigureAwait(false);
            foreach (var verdict in receipt.Rejected ?? new Verdict[0])
                Report("Rejected: " + verdict.Reason + " " + batch.ElementAtOrDefault(verdict.Index));
            foreach (var warning in receipt.Warnings ?? new string[0])
                if (warnings.Add(string.Concat(warning.Where(char.IsLetter)))) Report(warning); // its figures vary
        }

        async Task FollowForever(string matchId, CancellationToken stop)
        {
            using (var either = CancellationTokenSource.CreateLinkedTokenSource(stop, closing.Token))
            {
                var cursor = "";
                HashSet<string> seen = new HashSet<string>(), seenBefore = seen;
                for (var failures = 0; !either.IsCancellationRequested;)
                {
                    try
                    {
                        var path = MatchPath(matchId) + "/events?wait=" + PollSeconds + "&cursor=" + cursor + "&" + options.AnswersIn;
                        var page = await Ask<Page>(path, null, PollSeconds, either.Token).ConfigureAwait(false);
                        foreach (var next in page.Events ?? new Heard[0])
                            if (Types.Contains(next.Type) && !seenBefore.Contains(next.Id) && seen.Add(next.Id)) heard.Enqueue(next);
                        if (seen.Count > IdsKept)
                        {
                            seenBefore = seen;
                            seen = new HashSet<string>();
                        }
                        cursor = page.Cursor ?? cursor;
                        failures = 0;
                    }
                    catch (GatewayException error)
                    {
                        Report(error.Message);
                        if (error.Status == 410) cursor = ""; // some events were trimmed away unread
                        await Task.Delay(Pause(error, ++failures), either.Token).ConfigureAwait(false);
                    }
                }
            }
        }

        /// <summary>A POST if there is a body, and otherwise a GET.</summary>
        async Task<T> Ask<T>(string path, string body, int waitSeconds, CancellationToken stop) where T : class
        {
            using (var timer = CancellationTokenSource.CreateLinkedTokenSource(stop))
            using (var request = new HttpRequestMessage(body == null ? HttpMethod.Get : HttpMethod.Post, path))
            {
                timer.CancelAfter(options.Timeout + TimeSpan.FromSeconds(waitSeconds));
                if (body != null) request.Content = new StringContent(body, Encoding.UTF8, "application/x-ndjson");
                HttpResponseMessage response;
                try
                {
                    response = await http.SendAsync(request, timer.Token).ConfigureAwait(false);
                }
                catch (Exception error) // each runtime has its own types for a broken connection
                {
                    stop.ThrowIfCancellationRequested();
                    var cause = timer.IsCancellationRequested ? "no answer in time" : error.GetBaseException().Message;
                    throw new GatewayException("Cannot reach the gateway (" + cause + ").");
                }
                using (response)
                {
                    var bytes = await response.Content.ReadAsByteArrayAsync().ConfigureAwait(false);
                    var answer = response.IsSuccessStatusCode ? Json.Read<T>(bytes) : null;
                    if (answer != null) return answer;
                    var status = (int)response.StatusCode;
                    var reason = Json.Read<Verdict>(bytes)?.Reason ?? "The answer, " + status + ", is not the gateway's.";
                    throw new GatewayException(reason, status, response.Headers.RetryAfter?.Delta ?? TimeSpan.Zero);
                }
            }
        }

        /// <summary>Doubles up to 5 s, with jitter so that a fleet of servers does not come back all at once.</summary>
        static TimeSpan Pause(GatewayException error, int failures)
        {
            var jitter = 0.5 + Guid.NewGuid().ToByteArray()[0] / 512.0;
            var seconds = jitter * Math.Min(5, 0.1 * Math.Pow(2, failures));
            return TimeSpan.FromSeconds(Math.Max(seconds, Math.Min(3600, error.RetryAfter.TotalSeconds)));
        }

        static string MatchPath(string matchId) => "v1/matches/" + Uri.EscapeDataString(matchId);

        void Report(string problem)
        {
            problems.Enqueue(problem);
            string oldest;
            if (problems.Count > MostProblems) problems.TryDequeue(out oldest);
        }

        sealed class Queued
        {
            public string Json;
            public bool IsTick;
            public TimeSpan At;
        }

        [DataContract]
        sealed class Receipt
        {
            [DataMember(Name = "rejected")] public Verdict[] Rejected { get; set; }
            [DataMember(Name = "warnings")] public string[] Warnings { get; set; }
        }

        [DataContract]
        sealed class Verdict
        {
            [DataMember(Name = "index")] public int Index { get; set; }
            [DataMember(Name = "reason")] public string Reason { get; set; }
        }

        [DataContract]
        sealed class Page
        {
            [DataMember(Name = "events")] public Heard[] Events { get; set; }
            [DataMember(Name = "cursor")] public string Cursor { get; set; }
        }

        [DataContract]
        sealed class View
        {
            [DataMember(Name = "squads")] public LiveSquad[] Squads { get; set; }
        }

        static class Json
        {
            static readonly ConcurrentDictionary<Type, DataContractJsonSerializer> serializers =
                new ConcurrentDictionary<Type, DataContractJsonSerializer>();

            public static string Write(object value)
            {
                var stream = new MemoryStream();
                For(value.GetType()).WriteObject(stream, value);
                return Encoding.UTF8.GetString(stream.GetBuffer(), 0, (int)stream.Length);
            }

            /// <summary>Null if it is something else, such as a proxy's page.</summary>
            public static T Read<T>(byte[] bytes) where T : class
            {
                try { return (T)For(typeof(T)).ReadObject(new MemoryStream(bytes)); }
                catch (SerializationException) { return null; }
            }

            static DataContractJsonSerializer For(Type type) => serializers.GetOrAdd(type, key =>
                new DataContractJsonSerializer(key, new DataContractJsonSerializerSettings { UseSimpleDictionaryFormat = true }));
        }
    }
}
