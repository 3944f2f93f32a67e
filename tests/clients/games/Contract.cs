using System;
using System.Diagnostics;
using System.Threading;
using Squadsense;

static class Contract
{
    static void Main()
    {
        const string match = "m/1 é";
        var options = new ClientOptions { Timeout = TimeSpan.FromSeconds(2), BatchSize = 50, MostQueued = 200 };
        options.Url = Environment.GetEnvironmentVariable("SQUADSENSE_URL");
        options.Key = Environment.GetEnvironmentVariable("SQUADSENSE_KEY");
        options.Linger = TimeSpan.FromMilliseconds(300);
        using (var client = new Client(options))
        {
            client.Send(new Combat { MatchId = match, Kind = "kill" });
            foreach (var score in new[] { 3000.5, -1 }) client.Send(new Result { MatchId = match, PlayerId = "p7", Score = score });
            for (var ts = -400; ts < 0; ts++) client.Send(new Tick { MatchId = match, Ts = ts });
            client.Follow(match);
            var isOver = false;
            for (var clock = Stopwatch.StartNew(); !isOver && clock.Elapsed.TotalSeconds < 60; Thread.Sleep(100))
            {
                client.Send(new Tick { MatchId = match, Ts = clock.Elapsed.TotalSeconds });
                for (Heard heard; client.TryReceive(out heard); isOver = heard.Id == "last") Console.WriteLine("heard " + heard.Id);
                for (string problem; client.TryTakeProblem(out problem);) Console.WriteLine("problem " + problem);
            }
        }
    }
}
