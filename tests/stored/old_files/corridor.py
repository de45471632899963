import gymnasium as gym


class Corridor(gym.Env):
    def __init__(self, config):
        self.length = config["length"]
        self.observation_space = gym.spaces.Dict({"at": gym.spaces.Discrete(self.length + 1)})
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.at = 0
        return {"at": 0}, {}

    def step(self, action):
        self.at = max(0, self.at + 2 * int(action) - 1)
        return {"at": self.at}, -1.0, self.at == self.length, False, {}
