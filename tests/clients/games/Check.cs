// Plays a short match through the client, and prints what it hears as lines.
using System;
using System.Linq;
using System.Threading;
using Squadsense;

static class Check
{
    static readonly double[,] Wedge = { { 0, 0 }, { -4, -4 }, { 4, -4 }, { -8, -8 }, { 8, -8 } };

    static void Main()
    {
        Thread.CurrentThread.CurrentCulture = new System.Globalization.CultureInfo("de-DE"); // decimal commas
        var match = "a match/é?";
        var options = new ClientOptions { Url = Environment.GetEnvironmentVariable("SQUADSENSE_URL"), Key = Environment.GetEnvironmentVariable("SQUADSENSE_KEY") };
        options.TickLifetime = TimeSpan.FromSeconds(60);
        using (var client = new Client(options))
        {
            client.Follow(match);
            for (var step = 0; step < 50; step++)
            {
                var tick = new Tick { MatchId = match, Team = "blue", SquadId = "alpha", Ts = step / 10.0, Order = "wedge" };
                for (var n = 0; n < (step < 40 ? 5 : 4); n++)
                    tick.Units.Add(new Unit { Id = "u" + n, X = Wedge[n, 0], Z = Wedge[n, 1] + 0.3 * step, Yaw = 0 });
                client.Send(tick);
            }
            client.Send(new Combat { MatchId = match, Kind = "shot", Ts = 4, Attacker = "u0", Impact = new Position { X = 1.5 } });
            client.Send(new Result { MatchId = match, Score = 500 });
            client.Send(new Result { MatchId = match, PlayerId = "u0", Ts = 1000, Score = 3000.5, Roles = new[] { "medic" } });
            Console.WriteLine("flushed " + client.FlushAsync(TimeSpan.FromSeconds(60)).Result);

            bool styled = false, formed = false;
            for (var until = DateTime.UtcNow.AddSeconds(120); !(styled && formed) && DateTime.UtcNow < until; Thread.Sleep(20))
                for (Heard heard; client.TryReceive(out heard);)
                {
                    Console.WriteLine("heard " + heard.Id + " " + heard.Type + " " + heard.Label + heard.PlayerId);
                    styled |= heard.Type == "style";
                    formed |= heard.Label == "wedge";
                }
            for (var tries = 0; tries < 100; tries++, Thread.Sleep(100))
            {
                var squad = client.SquadsAsync(match).Result.FirstOrDefault(each => each.Ts > 4.8);
                if (squad == null) continue;
                Console.WriteLine("slots " + string.Join(",", squad.Slots.Select(slot => slot.Id)));
                break;
            }
            for (string problem; client.TryTakeProblem(out problem);) Console.WriteLine("problem " + problem);
        }
    }
}
