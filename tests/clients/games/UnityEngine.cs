// As much of Unity's API as the component uses, so that it can be compiled.
namespace UnityEngine
{
    public class MonoBehaviour { }
    public class GameObject { public bool activeInHierarchy; }
    public class Transform { public GameObject gameObject; public string name; public Vector3 position, eulerAngles; }
    public class TooltipAttribute : System.Attribute { public TooltipAttribute(string text) { } }
    public static class Time { public static double timeAsDouble; }
    public static class Debug { public static void LogWarning(string text) { } }

    public struct Vector3
    {
        public static Vector3 zero;
        public float x, y, z;
        public Vector3(float x, float y, float z) { this.x = x; this.y = y; this.z = z; }
    }
}
